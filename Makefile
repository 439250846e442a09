# make          installs what is missing (on Debian 12), builds, and sets up .venv
# make demo     decodes a batch on the best device present
# make test     runs the tests; with REQUIRE_GPU=1 it fails if PyTorch sees no GPU, and with
#               EVERY_TARGET=1 each case runs on all devices, which otherwise take turns
# make test-engines  installs vLLM and SGLang beside .venv's packages, and tests our back ends there
# make sanitize runs tests in a second build, with assertions, ASan and UBSan
# make lint     runs the linters; `make format` fixes what can be fixed
# make docs     refreshes the reference pages that are generated from .td files
# make wheel    builds a wheel into dist/ for each Python present, or for PYTHONS="python3.12 ..."

PYTHON ?= python3
PYTHONS ?= $(shell .ci/find-pythons)
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check
INSTALL := $(PIP) install --quiet
ENGINE_PYTHON := .venv/engines/bin/python
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'
CXX_FILES = $(shell find dialect examples include lib passes python test tools \
                         -not -path 'test/released/*' \( -name '*.cpp' -o -name '*.h' \))
# Random calls and random kernels, which these compile for every target and run.
SANITIZED_TESTS = test/python/test_properties.py test/python/test_random_kernels.py

.PHONY: build system packages demo test-build test test-engines test-vllm test-sglang
.PHONY: sanitize lint format lint-tools docs wheel

# The package in .venv is python/mla_jit itself, with links to what was built.
build: .venv/package.stamp build/build.ninja
	cmake --build build --parallel $$(nproc)
	ln -sfr build/lib/_core.*.so build/bin python/mla_jit/

system:
	@.ci/install-packages clang-22 cmake libgmock-dev libgtest-dev liblld-22-dev \
	  libmlir-22-dev libstdc++-12-dev libzstd-dev lld-22 llvm-22-dev mlir-22-tools \
	  ninja-build python3-dev python3-venv zlib1g-dev

.venv/package.stamp: pyproject.toml | system
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --group build
	$(INSTALL) --no-build-isolation --editable . -Cwheel.cmake=false -Ceditable.mode=inplace
	@touch $@

.venv/group-%.stamp: .venv/package.stamp
	$(INSTALL) --group $*
	@touch $@

packages: .venv/engines.stamp .venv/group-lint.stamp .venv/group-wheel.stamp

build/build.ninja: | .venv/package.stamp
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

# The demo's arrays come from PyTorch. For AMD, install its ROCm build into .venv.
demo: build .venv/group-demo.stamp
	$(BIN)/python examples/demo.py

test-build: build .venv/group-test.stamp
	@.ci/install-packages libamdhip64-dev llvm-22-tools
	cmake --build build --parallel $$(nproc) --target mla-tests

test: test-build
	$(BIN)/lit --succinct --verbose test
	build/bin/mla-unit-tests --gtest_brief=1
	$(BIN)/pytest -n2 $(if $(filter 1,$(REQUIRE_GPU)),--require-gpu) \
	  $(if $(filter 1,$(EVERY_TARGET)),--every-target)

# The engines pin transformers, so they have an environment of their own, which borrows from .venv.
.venv/engines.stamp: .venv/group-test.stamp
	$(BIN)/python -m venv --clear --without-pip .venv/engines
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE_PACKAGES))')" \
	  > "$$($(ENGINE_PYTHON) $(SITE_PACKAGES))/borrowed.pth"
	$(ENGINE_PYTHON) -m pip install --quiet --no-compile --group engine-imports
	$(ENGINE_PYTHON) -m pip install --quiet --no-compile --no-deps --group engines
	@touch $@

test-engines: build .venv/engines.stamp
	$(MAKE) --jobs 2 --output-sync test-vllm test-sglang

test-vllm test-sglang: test-%:
	$(ENGINE_PYTHON) -m pytest test/engines/test_$*_*.py

# Debian's LLVM is not instrumented, so it would not undo the poisoning that its
# inlined containers and allocators do in our code.
sanitize: export ASAN_OPTIONS = allow_user_poisoning=0:detect_container_overflow=0
sanitize: export UBSAN_OPTIONS = print_stacktrace=1
sanitize: RUNTIME = $$(clang-22 -print-runtime-dir)
sanitize: test-build
	@.ci/install-packages libclang-rt-22-dev
	cmake -S . -B build/sanitize -G Ninja -DCMAKE_BUILD_TYPE=Sanitize \
	  -DCMAKE_BUILD_RPATH=$(RUNTIME) -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	cmake --build build/sanitize --parallel $$(nproc) --target mla-opt mla-translate mla-unit-tests
	$(BIN)/lit --succinct --verbose -Dbuild=build/sanitize --filter-out Install/ test
	build/sanitize/bin/mla-unit-tests --gtest_brief=1
	rm -rf build/sanitize/kernel-cache
	MLA_TEST_SEEDS=4 MLA_JIT_CACHE_DIR=build/sanitize/kernel-cache \
	  ASAN_OPTIONS=$$ASAN_OPTIONS:detect_leaks=0 \
	  LD_PRELOAD="$(RUNTIME)/libclang_rt.asan-x86_64.so build/sanitize/lib/libmla.so" \
	  $(BIN)/pytest -n2 --capture=sys $(SANITIZED_TESTS)

lint-tools: .venv/group-lint.stamp
	@.ci/install-packages clang-format-22 clang-tidy-22

lint: lint-tools test-build
	@clang-format-22 --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	run-clang-tidy-22 -p build -quiet -hide-progress -j $$(nproc) \
	  '^(?!.*/(cmake_pch|Precompiled))'

format: lint-tools
	@clang-format-22 -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: build
	install -D -m 644 -t docs build/include/mla/Docs/*.md

# Every wheel packs the core in build/, so only the Python module is compiled for
# each. auditwheel refuses one that needs newer system libraries than its tag says.
wheel: build .venv/group-wheel.stamp
	rm -rf build/wheel
	cmake --install build --component Unspecified --strip --prefix build/wheel/core
	for python in $(PYTHONS); do \
	  $(PIP) --python "$$(command -v $$python)" wheel --quiet --no-deps --wheel-dir build/wheel . \
	    -Ccmake.define.MLA_CORE="$(CURDIR)/build/wheel/core" || exit; \
	done
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --plat manylinux_2_34_x86_64 --only-plat \
	  --wheel-dir dist build/wheel/*.whl

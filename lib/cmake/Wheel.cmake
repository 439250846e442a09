# What `make wheel` packs beside the Python module: the core that is installed
# in MLA_CORE, and the notices of the libraries that are linked into the two.

find_package(mla REQUIRED CONFIG PATHS ${MLA_CORE} NO_DEFAULT_PATH)
install(DIRECTORY ${MLA_CORE}/ DESTINATION . USE_SOURCE_PERMISSIONS)

function(mla_install_notice library path)
  file(REAL_PATH "${path}" path)
  install(FILES ${path} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${library})
endfunction()

# One notice covers LLVM, MLIR and lld. Debian keeps long licences apart.
mla_install_notice(llvm /usr/share/doc/llvm-22-dev/copyright)
mla_install_notice(llvm /usr/share/common-licenses/Apache-2.0)
mla_install_notice(zstd /usr/share/doc/libzstd-dev/copyright)
mla_install_notice(libstdc++ /usr/share/doc/libstdc++-12-dev/copyright)
mla_install_notice(libstdc++ /usr/share/common-licenses/GPL-3)

add_subdirectory(python/bindings)
file(GLOB notice ${pybind11_DIR}/../../../../pybind11-*.dist-info/licenses/LICENSE)
mla_install_notice(pybind11 "${notice}")

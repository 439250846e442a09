cmake_minimum_required(VERSION 3.25)

# Clang builds MLIR-heavy code several times as fast with a precompiled header.
if(NOT DEFINED CMAKE_CXX_COMPILER)
  set(CMAKE_C_COMPILER clang-22)
  set(CMAKE_CXX_COMPILER clang++-22)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(mla-jit LANGUAGES C CXX)

option(MLA_BUILD_TESTS "Build the unit tests and configure lit" ON)
set(MLA_CORE "" CACHE PATH "An installed core, to pack into a wheel in place of building one")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Most of our code only calls into LLVM. A folder with hot loops asks for more.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
# The build type of `make sanitize`. It keeps assertions, libstdc++'s too. The
# runtime is shared, as Python has to preload it.
set(CMAKE_CXX_FLAGS_SANITIZE "-O0 -gline-tables-only -D_GLIBCXX_ASSERTIONS \
-fsanitize=address,undefined -fno-sanitize-recover=all")
add_link_options($<$<CONFIG:Sanitize>:-shared-libsan>)
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)
add_link_options(-fuse-ld=lld)

if(MLA_CORE)
  include(lib/cmake/Wheel.cmake)
  return()
endif()

include(lib/cmake/StaticLLVM.cmake)
include(lib/cmake/AddMla.cmake)

add_subdirectory(dialect)
add_subdirectory(passes)
add_subdirectory(lib)
add_subdirectory(tools)
add_subdirectory(python/bindings)
if(MLA_BUILD_TESTS)
  add_subdirectory(test)
endif()

cmake_minimum_required(VERSION 3.25)

# Clang builds MLIR-heavy code several times as fast with a precompiled header.
if(NOT DEFINED CMAKE_CXX_COMPILER)
  set(CMAKE_C_COMPILER clang-22)
  set(CMAKE_CXX_COMPILER clang++-22)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(mla-jit VERSION 0.1.0 LANGUAGES C CXX)

option(MLA_BUILD_TESTS "Build the unit tests and configure lit" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Most of our code only calls into LLVM. A folder with hot loops asks for more.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)
add_link_options(-fuse-ld=lld)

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

# The library is installed with the Python package:
#
#   cmake -S . -B out -DCMAKE_PREFIX_PATH="$(python -c 'import mla_jit; print(mla_jit.__path__[0])')"
#   cmake --build out && out/axpy axpy.mlir cpu

cmake_minimum_required(VERSION 3.25)
project(axpy LANGUAGES CXX)

find_package(mla REQUIRED CONFIG)
add_executable(axpy main.cpp)
target_link_libraries(axpy PRIVATE mla::mla)

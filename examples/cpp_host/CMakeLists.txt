# The library is installed with the Python package:
#
#   cmake -S . -B out -DCMAKE_PREFIX_PATH="$(python -c 'import mla_jit; print(mla_jit.__path__[0])')"
#   cmake --build out
#   mla-jit export --bundle --target cpu --format bf16 --shapes 4x1k --pages 64
#   out/decode decode.json && out/axpy axpy.mlir cpu

cmake_minimum_required(VERSION 3.25)
project(cpp_host LANGUAGES CXX)

find_package(mla REQUIRED CONFIG)
foreach(program axpy decode)
  add_executable(${program} ${program}.cpp)
  target_compile_features(${program} PRIVATE cxx_std_17)
  target_link_libraries(${program} PRIVATE mla::mla)
endforeach()

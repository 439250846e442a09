// Compiles axpy.mlir and launches it from C++. The arrays are in host memory,
// so a GPU target runs in the simulator. To use a GPU, load on it, and pass
// device pointers and a stream.

#include <mla/mla.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <numeric>
#include <vector>

static void check(MlaError *error) {
  if (!error)
    return;
  std::cerr << mlaStringData(error) << "\n";
  mlaStringFree(error);
  std::exit(EXIT_FAILURE);
}

/// An argument is a 64-bit word with the value in its first bytes.
template <typename Value>
static uint64_t word(Value value) {
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const void *>(&value), sizeof(Value));
  return bits;
}

int main(int argc, char **argv) {
  std::ifstream file(argc == 3 ? argv[1] : "");
  if (!file) {
    std::cerr << "usage: axpy path/to/axpy.mlir TARGET\n";
    return EXIT_FAILURE;
  }
  std::string text(std::istreambuf_iterator<char>(file), {});
  constexpr uint32_t tile = 128;
  const char *params[] = {"tile=128"};
  MlaSource source{text.data(), text.size(), argv[1], argv[2],
                   "axpy",      params,      1};

  MlaKernel *kernel = nullptr;
  MlaFunction *function = nullptr;
  check(mlaCompile(&source, &kernel));
  check(mlaLoad(kernel, {MlaDeviceCpu, 0}, &function));

  constexpr uint32_t n = 1000;
  std::vector<float> x(n), y(n, 1);
  std::iota(x.begin(), x.end(), 0.0F);
  uint64_t arguments[] = {word(y.data()), word(x.data()), word(2.0F), word(n)};
  MlaBuffer buffers[] = {{word(y.data()), n * sizeof(float), true},
                         {word(x.data()), n * sizeof(float), false}};
  MlaLaunch launch{
      {(n + tile - 1) / tile, 1, 1}, arguments, 4, nullptr, buffers, 2};
  check(mlaLaunch(function, &launch));

  std::cout << "The first " << n << " odd numbers add up to "
            << std::accumulate(y.begin(), y.end(), 0L) << " on "
            << mlaKernelInfo(kernel).target << ".\n";
  mlaFunctionFree(function);
  mlaKernelFree(kernel);
}

// LLVM's archives call one function that glibc has only since 2.36. With this
// definition the library loads under 2.34.

#include <cstdint>
#include <cstdlib>
#include <unistd.h>

extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  if (getentropy(&value, sizeof(value)) != 0)
    std::abort();
  return value;
}

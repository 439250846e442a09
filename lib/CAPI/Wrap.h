// The C API's opaque types, and how results and errors cross into C.

#ifndef MLA_LIB_CAPI_WRAP_H
#define MLA_LIB_CAPI_WRAP_H

#include "mla/Compiler/Compiler.h"
#include "mla/Runtime/Stack.h"
#include "mla/mla.h"

struct MlaString {
  std::string value;
};

struct MlaKernel {
  mla::Kernel value;
};

namespace mla {

inline MlaError *toC(llvm::Error error) {
  return error ? new MlaError{llvm::toString(std::move(error))} : nullptr;
}

/// Hands the result of `make`, which gets a compiler's stack, to the caller in
/// `*out`, or returns its error.
template <typename Make, typename Wrapper>
MlaError *produce(Wrapper **out, Make make) {
  *out = nullptr;
  return toC(withStack(compilerStackBytes, [&] {
    auto result = make();
    if (result)
      *out = new Wrapper{std::move(*result)};
    return result.takeError();
  }));
}

Source fromC(const MlaSource &source);

} // namespace mla

#endif // MLA_LIB_CAPI_WRAP_H

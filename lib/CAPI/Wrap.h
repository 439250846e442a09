// The C API's opaque types, and how results and errors cross into C.

#ifndef MLA_LIB_CAPI_WRAP_H
#define MLA_LIB_CAPI_WRAP_H

#include "mla/Compiler/Compiler.h"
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

/// Hands `result` to the caller in `*out`, or returns its error.
template <typename Value, typename Wrapper>
MlaError *toC(llvm::Expected<Value> result, Wrapper **out) {
  *out = result ? new Wrapper{std::move(*result)} : nullptr;
  return toC(result.takeError());
}

Source fromC(const MlaSource &source);

} // namespace mla

#endif // MLA_LIB_CAPI_WRAP_H

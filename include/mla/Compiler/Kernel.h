// A compiled kernel: all that is needed to launch, simulate or store it.

#ifndef MLA_COMPILER_KERNEL_H
#define MLA_COMPILER_KERNEL_H

#include "mla/Compiler/TensorMap.h"
#include "mla/mla.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mla {

struct Kernel {
  std::string target;
  std::string name;
  std::vector<MlaArgumentKind> arguments;
  /// JSON; see mlaKernelSignature.
  std::string signature;
  /// See mlaKernelRemarks.
  std::string remarks;
  std::vector<TensorMap> tensorMaps;
  uint32_t threads = 0;
  uint32_t sharedBytes = 0;
  std::string binary;
  /// The LLVM module from which the back end made `binary`.
  std::string bitcode;

  std::string serialize() const;
  static llvm::Expected<Kernel> deserialize(llvm::StringRef bytes);
};

/// A cpu kernel is called through a function of this type, whose symbol is the
/// kernel's name and this suffix.
using CpuEntry = void(const uint64_t *arguments, const uint32_t *programId);
inline constexpr llvm::StringLiteral cpuEntrySuffix = ".entry";

/// Changes with the compiler's code and with the host's CPU features.
const std::string &buildId();

/// Registers LLVM's back ends, once.
void initializeLlvm();

} // namespace mla

#endif // MLA_COMPILER_KERNEL_H

// Checks that AMD machine code waits for each load before it uses the result.

#ifndef MLA_LIB_COMPILER_AMDWAITCHECK_H
#define MLA_LIB_COMPILER_AMDWAITCHECK_H

#include "llvm/Support/Error.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace mla {

/// Fails if, on any path through the ELF file `object`, an instruction reads or
/// overwrites a register that a load has yet to fill.
llvm::Error checkAmdWaits(const llvm::TargetMachine &machine,
                          llvm::StringRef object);

/// The same for assembly, which it assembles first.
llvm::Error checkAmdWaitsInAssembly(const llvm::TargetMachine &machine,
                                    llvm::StringRef assembly);

} // namespace mla

#endif // MLA_LIB_COMPILER_AMDWAITCHECK_H

// LLVM's code generator for AMD, steered around the faults of version 22.

#ifndef MLA_LIB_COMPILER_AMDCODEGEN_H
#define MLA_LIB_COMPILER_AMDCODEGEN_H

#include "llvm/IR/Function.h"
#include "llvm/IR/LegacyPassManager.h"

#include <memory>

namespace mla {

/// Rewrites the optimised IR that instruction selection would get wrong.
void prepareForAmd(llvm::Function &function);

/// A pass manager for `addPassesToEmitFile`. It leaves out the passes that
/// could miscompile `module`, and corrects the wait counts and wait states.
std::unique_ptr<llvm::legacy::PassManager>
createAmdCodeGenerator(const llvm::Module &module);

} // namespace mla

#endif // MLA_LIB_COMPILER_AMDCODEGEN_H

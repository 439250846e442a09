// A machine pass that keeps constants out of a kernel's start.

#ifndef MLA_LIB_COMPILER_SINKCONSTANTS_H
#define MLA_LIB_COMPILER_SINKCONSTANTS_H

#include "llvm/Pass.h"

namespace mla {

/// It does nothing once a function has left SSA form.
llvm::Pass *createSinkConstants();

} // namespace mla

#endif // MLA_LIB_COMPILER_SINKCONSTANTS_H

// Gives work the stack that it needs, whatever its caller's thread has.

#ifndef MLA_RUNTIME_STACK_H
#define MLA_RUNTIME_STACK_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <pthread.h>

namespace mla {

/// MLIR, LLVM and a driver's assembler all recurse.
constexpr size_t compilerStackBytes = 4 << 20;
/// A cpu kernel's tiles take up to 1 MiB.
constexpr size_t hostLaunchStackBytes = 3 << 19;

/// Starts a thread whose stack is enough for either.
llvm::Expected<pthread_t> startThread(std::function<void()> work);

/// Runs `work` on this thread if it has `bytes` of stack left, or else on a new
/// one, and waits for it.
llvm::Error withStack(size_t bytes, llvm::function_ref<llvm::Error()> work);

} // namespace mla

#endif // MLA_RUNTIME_STACK_H

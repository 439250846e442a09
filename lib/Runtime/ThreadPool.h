// The threads that run a cpu kernel's programs.

#ifndef MLA_LIB_RUNTIME_THREADPOOL_H
#define MLA_LIB_RUNTIME_THREADPOOL_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace mla {

/// MLA_JIT_NUM_THREADS, or else the CPUs that this process may run on.
llvm::Expected<unsigned> threadCount();

/// Calls `task` with each index below `count`, on the pool and on the calling
/// thread, each with the stack for a cpu kernel. Callers take turns. A forked
/// child gets a pool of its own.
llvm::Error parallelFor(uint64_t count,
                        llvm::function_ref<void(uint64_t)> task);

} // namespace mla

#endif // MLA_LIB_RUNTIME_THREADPOOL_H

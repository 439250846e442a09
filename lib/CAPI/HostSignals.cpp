// To delete a temporary file on a signal, LLVM replaces the whole process's
// handlers and the thread's signal stack, and lld asks for that at every link.
// Those belong to our host, so the linker's --wrap sends the request here.

#include "llvm/ADT/StringRef.h"

#include <string>

bool keepFileOnSignal(llvm::StringRef,
                      std::string *) asm("__wrap_" MLA_REMOVE_FILE_ON_SIGNAL);

/// Returns whether it failed.
bool keepFileOnSignal(llvm::StringRef, std::string *) { return false; }

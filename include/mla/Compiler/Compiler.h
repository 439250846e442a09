// The compiler's driver: from a file in the dialect to a binary. Every function
// is thread-safe and reports bad input as an error.

#ifndef MLA_COMPILER_COMPILER_H
#define MLA_COMPILER_COMPILER_H

#include "mla/Compiler/Kernel.h"
#include "mla/Passes/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"

namespace mla {

struct Source {
  llvm::StringRef text;
  std::string filename;
  PipelineConfig config;
};

llvm::Expected<Kernel> compile(const Source &source);

/// The passes that compile `source`, one on each line. A pass's second run is
/// called "name:2".
llvm::Expected<std::string> passNames(const Source &source);

/// The IR after one of those. With `locations`, each op says where it is from.
llvm::Expected<std::string> irAfter(const Source &source, llvm::StringRef pass,
                                    bool locations);

enum class Output { LlvmIr, Assembly, Binary };

/// Takes the pipeline's result to `output`. Failures are diagnostics.
mlir::FailureOr<std::string> translate(mlir::ModuleOp module, Output output);

/// Gives `output` again for a kernel that is already compiled.
llvm::Expected<std::string> translate(const Kernel &kernel, Output output);

/// Our dialects, and their translations to LLVM IR.
void registerCompilerDialects(mlir::DialectRegistry &registry);

/// `text` with no byte order mark, if its nesting is within the parser's reach.
llvm::Expected<llvm::StringRef> prepareText(llvm::StringRef text,
                                            llvm::StringRef filename);

} // namespace mla

#endif // MLA_COMPILER_COMPILER_H

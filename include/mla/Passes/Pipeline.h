// The one pipeline that serves mla-opt, mla-translate and the JIT.

#ifndef MLA_PASSES_PIPELINE_H
#define MLA_PASSES_PIPELINE_H

#include <string>
#include <vector>

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace mla {

struct PipelineConfig {
  /// In any letter case.
  std::string target;
  /// May be empty if the module has one public function.
  std::string entry;
  /// Each is `name=value`.
  std::vector<std::string> params;
};

/// Adds every dialect that a kernel is written in or lowered through.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers every pass, and `--mla-pipeline`, for the command line.
void registerPasses();

/// Adds the passes that take a module of tile ops to the LLVM dialect.
void buildPipeline(mlir::OpPassManager &passes, const PipelineConfig &config);

} // namespace mla

#endif // MLA_PASSES_PIPELINE_H

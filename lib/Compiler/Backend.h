// LLVM's half of the compiler for one target: optimisation, code generation
// and linking.

#ifndef MLA_LIB_COMPILER_BACKEND_H
#define MLA_LIB_COMPILER_BACKEND_H

#include "mla/Compiler/Compiler.h"

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mla {

class Backend {
public:
  static llvm::Expected<Backend> create(llvm::StringRef target);

  const llvm::Triple &triple() const { return machine->getTargetTriple(); }
  llvm::DataLayout dataLayout() const { return machine->createDataLayout(); }
  bool isHost() const { return !triple().isGPU(); }

  /// Marks `module` as this chip's, and brings it to its final form.
  llvm::Error optimize(llvm::Module &module);
  /// Code generation changes `module`, so it can be done only once.
  llvm::Expected<std::string> emit(llvm::Module &module, Output output);

private:
  Backend(std::unique_ptr<llvm::TargetMachine> machine, llvm::StringRef passes)
      : machine(std::move(machine)), passes(passes) {}

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::StringRef passes;
};

/// This machine's CPU features, in LLVM's syntax and in a fixed order.
const std::string &hostFeatures();

/// Links an AMDGPU object file into a code object that HIP can load.
llvm::Expected<std::string> linkCodeObject(llvm::StringRef object);

/// Runs `work`, and returns a fatal error of LLVM's rather than ending the
/// process. What `work` owned then leaks, as it is in no state to be destroyed.
llvm::Error catchFatalErrors(llvm::function_ref<llvm::Error()> work);

} // namespace mla

#endif // MLA_LIB_COMPILER_BACKEND_H

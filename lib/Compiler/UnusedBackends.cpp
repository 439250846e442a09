// lld initialises every back end that LLVM was configured with, and LTO names
// Polly. These empty definitions keep all of that out of the library.

#include "llvm/Plugins/PassPlugin.h"

#define UNUSED_BACKEND(Name)                                                   \
  extern "C" void LLVMInitialize##Name##TargetInfo() {}                        \
  extern "C" void LLVMInitialize##Name##Target() {}                            \
  extern "C" void LLVMInitialize##Name##TargetMC() {}                          \
  extern "C" void LLVMInitialize##Name##AsmPrinter() {}                        \
  extern "C" void LLVMInitialize##Name##AsmParser() {}

UNUSED_BACKEND(AArch64)
UNUSED_BACKEND(ARM)
UNUSED_BACKEND(AVR)
UNUSED_BACKEND(BPF)
UNUSED_BACKEND(Hexagon)
UNUSED_BACKEND(Lanai)
UNUSED_BACKEND(LoongArch)
UNUSED_BACKEND(M68k)
UNUSED_BACKEND(Mips)
UNUSED_BACKEND(MSP430)
UNUSED_BACKEND(PowerPC)
UNUSED_BACKEND(RISCV)
UNUSED_BACKEND(Sparc)
UNUSED_BACKEND(SPIRV)
UNUSED_BACKEND(SystemZ)
UNUSED_BACKEND(VE)
UNUSED_BACKEND(WebAssembly)
UNUSED_BACKEND(XCore)
UNUSED_BACKEND(Xtensa)

llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder &) {}};
}

//===- CpuPasses.td - The passes of the cpu target ------------------------===//

#ifndef MLA_CPU_PASSES_TD
#define MLA_CPU_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertMlaToVectorPass : Pass<"convert-mla-to-vector", "::mlir::ModuleOp"> {
  let summary = "Turns tiles into stack buffers and loops over vectors";
  let description = [{
    Needs a decomposed kernel. Leaves a function that runs one program, and takes
    the program's id as three more arguments. Elementwise ops are
    fused into the loops that use them, tiles are updated in place where nothing
    needs the old value, and dots become blocks of FMAs held in registers.

    A vector holds as many floats as the host's registers do, or as the parameter
    `cpu_lanes` says: 4, 8 or 16. The pass fails if the tiles need more than 1 MiB
    of stack.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def ExpandArithmeticPass : Pass<"mla-expand-arithmetic", "::mlir::ModuleOp"> {
  let summary = "Expands what a CPU has no instruction for, which changes rounding";
  let description = [{
    Works on scalars and vectors. `math.exp2` and `math.log2` become polynomials
    that are good to about one part in 10^7, and integer division is guarded so
    that it cannot trap. The kernel then calls no library.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect"];
}

def ConvertMlaToLlvmPass : Pass<"convert-mla-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Converts a cpu kernel of loops and vectors to the LLVM dialect";
  let description = [{
    Needs a function without tiles. Leaves an `llvm.func` with `mla.launch`.
  }];
  let dependentDialects = ["::mlir::cf::ControlFlowDialect",
                           "::mlir::LLVM::LLVMDialect"];
}

#endif // MLA_CPU_PASSES_TD

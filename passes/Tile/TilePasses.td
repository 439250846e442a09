//===- TilePasses.td - The passes that every target starts with -----------===//

#ifndef MLA_TILE_PASSES_TD
#define MLA_TILE_PASSES_TD

include "mlir/Pass/PassBase.td"

def LinkImportsPass : Pass<"mla-link-imports", "::mlir::ModuleOp"> {
  let summary = "Gives each `mla.from` declaration its body";
  let description = [{
    The file is looked up beside the one that names it. The function comes with
    those that it calls, which are renamed if their names are taken. The file's
    `mla.params` become further defaults; the importer's own win. Files may
    import others, but not in a cycle, and 32 deep at most. An imported file is
    4 MiB at most.

    `mla.name` names the function to take, if the declaration has another name;
    without `mla.from` it is one of the same file. `mla.with` renames parameters
    in that function and in all that it calls.
  }];
  let dependentDialects = ["::mla::MlaDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def SpecializePass : Pass<"mla-specialize", "::mlir::ModuleOp"> {
  let summary = "Fixes the entry, the target and the parameters";
  let description = [{
    Needs linked imports. Leaves one function without calls, parameters or
    branches on them, in a module whose `mla.target` and `mla.params` say what
    was chosen. A value is read by the type of the parameter's default. `warps`,
    `stages`, `k_warps`, `occupancy`, `replicate`, `bulk`, `warp_specialize`, `nontemporal`, `fp16_products` and
    `cpu_lanes` may be given without being declared.

    The pass fails unless the kernel stays within the language that every target
    lowers. A tile has 2^20 elements at most. Calls nest 64 deep at most, and a
    kernel has 20000 ops and 256 levels of regions at most once they are inlined.

    It also fails if constants leave an op undefined, as a divisor of 0 does,
    unless the parameters rule that op out.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"cpu\"", "The chip to compile for">,
    Option<"entry", "entry", "std::string", "",
           "The kernel; by default the only public function">,
    ListOption<"params", "params", "std::string", "Parameters, each as name=value">
  ];
  let dependentDialects = ["::mla::MlaDialect"];
}

def NormalizePass : Pass<"mla-normalize", "::mlir::ModuleOp"> {
  let summary = "Gives one form to kernels that mean the same, which changes rounding";
  let description = [{
    Needs a specialised kernel.

    - A sum of a fresh dot and a tile becomes a dot that adds to that tile. If the
      dot is scaled first, the product and the sum become an `fma`.
    - A dot takes a transposed `rhs` as it was before.
    - A factor on a loaded operand moves to the dot's result, or to the other
      operand, so that the loaded one is not rounded and stays narrow.
    - A position that a loop carries, and moves on by the same amount each time,
      is worked out from the loop's counter.
    - In a loop, a dot's loads move out of the first branch of an `scf.if`, and read
      nothing where it is not taken.
  }];
  let dependentDialects = ["::mla::MlaDialect", "::mlir::math::MathDialect"];
}

def DecomposePass : Pass<"mla-decompose", "::mlir::ModuleOp"> {
  let summary = "Rewrites composite ops in simpler ones, which changes rounding";
  let description = [{
    Needs a specialised kernel. Leaves no `mla.online_softmax`,
    `mla.split_reduce`, `mla.round`, `mla.scan`, `mla.argmax`, `math.exp`, `math.log`,
    `math.tanh`, `math.sin`, `math.cos`, rounding division or constant tile, and on a GPU no dot of
    `bf16x2`. Loads and stores then have their view's stored type, next to
    an `arith.extf`, `arith.trunci` or `arith.truncf`. What is truncated to 8 bits
    or fewer has been rounded already.
  }];
  let dependentDialects = ["::mla::MlaDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def ExpandArgumentsPass : Pass<"mla-expand-arguments", "::mlir::ModuleOp"> {
  let summary = "Turns views and records into pointers, integers and plain accesses";
  let description = [{
    Needs a specialised kernel. Each argument that is a view or a `!mla.rows`
    becomes its run-time sizes, and a base and strides for each plane; what the
    kernel does not use is left out. The module's `mla.signature` says where a
    launch gets each word. Leaves no `mla.size`, `mla.load_rows` or
    `mla.store_rows`.
  }];
  let dependentDialects = ["::mla::MlaDialect", "::mlir::math::MathDialect"];
}

def SplitColumnsPass : Pass<"mla-split-columns", "::mlir::ModuleOp"> {
  let summary = "Cuts tiles into pieces whose widths are powers of two";
  let description = [{
    Needs a decomposed kernel. A tile is cut where it is sliced or concatenated,
    where its width demands it, and wherever a tile that it must line up with
    is, into 128 pieces at most. Leaves no `mla.slice` or `mla.concat`. A dot
    becomes a chain along K if it is transposed, and otherwise a dot for each
    piece of N. Where an op needs a tile whole, its pieces are joined before, or
    taken from it after, which moves data.
  }];
  let dependentDialects = ["::mla::MlaDialect"];
}

#endif // MLA_TILE_PASSES_TD

// The passes that take decomposed tiles to a GPU.

#ifndef MLA_PASSES_GPU_GPUPASSES_TD
#define MLA_PASSES_GPU_GPUPASSES_TD

include "mlir/Pass/PassBase.td"

class GpuPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mla::MlaDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def SplitSoftmaxPass : GpuPass<"mla-split-softmax"> {
  let summary = "Parts an online softmax from the accumulator that it rescales";
  let description = [{
    Needs a specialised kernel, and works only with the `warp_specialize`
    parameter. Only the warps that share a row vote on raising its running
    maximum, and the accumulator needs only a factor for each row. A level that
    rises goes 8 past the maximum, so that it seldom has to again.
  }];
}

def SplitScaledDotsPass : GpuPass<"mla-split-scaled-dots"> {
  let summary = "Gives a dot of its own to each block whose scale bf16 cannot absorb";
  let description = [{
    Needs decomposed tiles whose columns are not yet split, and works only with
    the `warp_specialize` parameter. The scale then goes on the block's sums or,
    ahead of its one rounding, on `lhs`. Blocks must have 64 values or more.
  }];
}

def SelectInstructionsPass : GpuPass<"mla-select-instructions"> {
  let summary = "Puts each dot on a matrix instruction; may round operands to bf16";
  let description = [{
    Needs decomposed tiles. For each chain of dots it picks the operand type,
    the instruction and how the warps share the work, and leaves
    `mla.block.dot` with its operands converted. To keep products exact, `lhs`
    is scaled by a power of two for each row where it has to become `f16`, and
    is split into two terms where it has to become `bf16`. The `k_warps`
    parameter, if not 0, says how many warps share out K when K is longer than
    N, as far as there are that many.

    Block scales are applied while widening where the product is exact in
    `bf16`. Others go on each block's sum, or on `lhs` if blocks run along N.

    On a chip with `wgmma`, 64 rows or more take it if `rhs` is stored in the
    operand type. With `warp_specialize`, other dots take it swapped, with `rhs`
    widened in registers as A.

    Where a warp can transpose in registers, two dots that take the same
    narrow tile, each the other way round, share one widening.

    With the `fp16_products` parameter, an `lhs` that is promised to be small is
    rounded to `f16` for an `rhs` of that type, which loses what is below 2^-25.

    An fp8 `lhs` and a transposed `rhs` of its type take the chip's fp8
    instruction, if that keeps all the bits of f32 sums. With the `fp8_products`
    parameter they take it regardless, and up to 32 rows of another `lhs` are
    split into two fp8 terms. Elements far below their row's largest are then lost.
  }];
}

def TabulateScalesPass : GpuPass<"mla-tabulate-scales"> {
  let summary = "Decodes 8-bit block scales once for a `wgmma` that widens";
  let description = [{
    Needs `mla.block.dot`. Loaded scales that only such dots' `mla.block.widen`
    apply become bf16 in shared memory, once for transposed dots and once for
    the others. e4m3 scales also take on the power of two that moving the
    values' bits leaves out, where that fits.
  }];
}

def StageOperandsPass : GpuPass<"mla-stage-operands"> {
  let summary = "Takes dot operands through shared memory";
  let description = [{
    Needs `mla.block.dot`. A loaded `rhs` is put in shared memory once, by an
    asynchronous copy where the chip has one, and each user reads it for itself.
    So is `lhs`, unless it is loop-invariant and small enough for registers.
    Dots on `wgmma` become `mla.block.group_dot`.

    Where several dots need one widening, and the chip cannot transpose it in
    registers, it is made once into shared memory, if there is room. That is for
    one that takes several instructions, or has scales and would be repeated by
    several warps.
  }];
}

def PartitionWarpsPass : GpuPass<"mla-partition-warps"> {
  let summary = "Gives loads, scores and sums each their own warps";
  let description = [{
    Needs staged operands, and works only with the `warp_specialize` parameter.
    In loops that hold dots, the `loads` partition copies tiles, the
    `sums` partition has the dots that accumulate from one iteration to the
    next, and the `scores` partition has the other dots and what follows from
    them. `sums` has the kernel's `warps` and does its stores; the others add a
    warp group each. Each works out for itself what depends on no dot. In an
    outer loop's later iterations, `loads` also prefetches what `scores` loads.

    Tiles pass through channels: with `stages` slots from `loads`, and with two
    from `scores`, or one if they are large. The pass also shares out the
    registers. It fails if there are too few, if a dot cannot use `wgmma`, or if
    the kernel arrives at a counter or loads what it stores.
  }];
}

def HoldOperandsPass : GpuPass<"mla-hold-operands"> {
  let summary = "Keeps a loop-invariant lhs in a partition's spare registers";
  let description = [{
    Needs partitions. As many columns as fit never go to shared memory, which
    saves both its room and its bandwidth.
  }];
}

def FindRunsPass : GpuPass<"mla-find-runs"> {
  let summary = "Has a loop check whether the rows that it copies are consecutive";
  let description = [{
    Needs staged operands, and works only with the `bulk` parameter. Each copy
    of an innermost loop that TMA could serve gets a test on scalars that says,
    for one iteration, whether it can. The loop's other tiles then go through
    registers; if they are too large for that, the loop does without TMA.
  }];
}

def AssignLayoutsPass : GpuPass<"mla-assign-layouts"> {
  let summary = "Gives every tile a layout";
  let description = [{
    Needs staged operands. Dots fix layouts, and those spread over the tiles
    that elementwise ops and control flow connect. Tiles that are cheap to make
    are made again in each layout that is wanted; other conflicts leave a
    `mla.block.convert_layout`. Between two dots the first one's layout holds,
    so no warp repeats another's work. With the `replicate` parameter the second
    one's does, which repeats work and saves barriers.
  }];
}

def FoldSumsPass : GpuPass<"mla-fold-sums"> {
  let summary = "Carries one number for each thread and row of a tile that is only added up";
  let description = [{
    Needs layouts, and works on partitions. It applies to a tile that is added
    to and multiplied by factors for its rows, until its rows are summed: a
    softmax's denominators. The pieces of a wide tile also share one cross-warp
    reduction for their rows' maxima.
  }];
}

def ParkRowsPass : GpuPass<"mla-park-rows"> {
  let summary = "Keeps rows in shared memory while a loop's dots need the registers";
  let description = [{
    Needs layouts, and works on loops whose group dots take `rhs` from registers.
    A row of 16 registers or more is read anew in each iteration, if the loop
    leaves it as it is, or changes it only in a branch.
  }];
}

def HoistInvariantsPass : GpuPass<"mla-hoist-invariants"> {
  let summary = "Moves loop-invariant code out of loops";
  let description = [{
    Unlike upstream's pass, it leaves a remainder whose divisor may be 0 in its
    loop, which may never run.
  }];
}

def PipelineLoopsPass : GpuPass<"mla-pipeline-loops"> {
  let summary = "Starts an innermost loop's loads some iterations early";
  let description = [{
    Needs layouts, and loop-invariant code moved out. Copies get a multi-stage
    buffer of `stages` slots, loads that go to shared memory through registers
    start one iteration early, and the indices that either needs are loaded one
    iteration before that. In a partition, only the loads move.

    A load stays in its own iteration if the loop stores through the same
    pointer, makes the view itself, or holds an `mla.arrive` or an
    `mla.await_previous`. In an iteration past the last, divisions are by 1.
  }];
}

def ExpandExchangesPass : GpuPass<"mla-expand-exchanges"> {
  let summary = "Sends data that crosses warps through shared memory";
  let description = [{
    Needs layouts. Leaves only the votes, reductions and layout conversions that a warp
    can do alone. Reductions that do not need each other store before either reads,
    and so share a barrier. An `mla.arrive` becomes one thread's, between barriers, and
    under a branch on its result, loads are all issued before any is used.
  }];
}

def SpeculateStoresPass : GpuPass<"mla-speculate-stores"> {
  let summary = "Lets a store to shared memory share the barrier of an earlier vote";
  let description = [{
    Needs expanded exchanges. When the warps vote on a branch whose other arm
    does nothing, a store that depends on its results is made ahead of the vote,
    as if the branch were not taken. The branch makes it again.
  }];
}

def UseBulkCopiesPass : GpuPass<"mla-use-bulk-copies"> {
  let summary = "Gives consecutive rows to TMA";
  let description = [{
    Needs runs, pipelined loops and expanded exchanges. A loop's copies become a
    branch between `mla.block.bulk_copy` and the lanes' own copies, which remain
    for tiles that are cut short or scattered.
  }];
}

def ChooseSwizzlesPass : GpuPass<"mla-choose-swizzles"> {
  let summary = "Lays out each shared buffer for the fewest bank conflicts";
  let description = [{
    Needs expanded exchanges. Leaves a layout in every `!mla.shared` type. The
    `lhs` of a swapped `wgmma` gets its columns in the order in which `rhs` holds K.
  }];
}

def AllocateSharedPass : GpuPass<"mla-allocate-shared"> {
  let summary = "Gives each shared buffer its offset";
  let description = [{
    Buffers that are not in use together share memory. Fails if the chip has
    too little.
  }];
}

def InsertBarriersPass : GpuPass<"mla-insert-barriers"> {
  let summary = "Puts a barrier between accesses to shared memory that overlap";
  let description = [{
    Needs allocated buffers. A copy counts as a write when it is waited for, and
    must not start while the buffer is being read.
  }];
}

def OrderGlobalAccessesPass : GpuPass<"mla-order-global-accesses"> {
  let summary = "Puts a barrier between a store and other accesses through its pointer";
  let description = [{
    Runs after the barriers for shared memory are placed, and extends one of
    those where it can. A store that moves on with its loop's counter needs none
    between its own iterations, nor do stores to different columns of the same
    rows.
  }];
}

def HoistReadsPass : GpuPass<"mla-hoist-reads"> {
  let summary = "Starts reads of shared memory ahead of a loop's last barrier";
  let description = [{
    Runs after the barriers are placed, for chips whose waits are explicit. A
    read moves if an earlier barrier has made its buffer readable, and a lane has
    the registers to hold it.
  }];
}

def OverlapDotsPass : GpuPass<"mla-overlap-dots"> {
  let summary = "Makes wgmmas asynchronous, and waits for them as late as it can";
  let description = [{
    Needs barriers. The wait comes before the first op that needs a result, has
    an effect on memory other than a read, or has regions.

    A loop that ends by committing to a channel does so during its next
    iteration's dots instead, if both its channels have a slot to spare.
    The reader's dots then run beside this loop's arithmetic.
  }];
}

def ConvertToLanesPass : GpuPass<"convert-mla-to-lanes"> {
  let summary = "Rewrites the block's program as one lane's";
  let description = [{
    Needs all the passes above. Leaves no tiles: only scalars, with narrow
    elements packed in words, `llvm` loads and stores, and `mla.lane` ops.
  }];
}

def ConvertToNvvmPass : GpuPass<"convert-mla-to-nvvm"> {
  let summary = "Lowers one lane's program to the LLVM dialect for NVIDIA GPUs";
  let description = [{
    Fails if `warps` and `occupancy` leave a thread too few registers for a
    `wgmma`.
  }];
  let dependentDialects = ["::mlir::NVVM::NVVMDialect",
                           "::mlir::cf::ControlFlowDialect"];
}

def ConvertToRocdlPass : GpuPass<"convert-mla-to-rocdl"> {
  let summary = "Lowers one lane's program to the LLVM dialect for AMD GPUs";
  let description = [{
    The first arguments are preloaded, independent scalar loads share a wait, and
    a lane's addresses are made beside the loop that needs them.
  }];
  let dependentDialects = ["::mlir::ROCDL::ROCDLDialect",
                           "::mlir::cf::ControlFlowDialect"];
}

#endif // MLA_PASSES_GPU_GPUPASSES_TD

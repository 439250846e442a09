// The ops of one lane's program.

#ifndef MLA_DIALECT_LANEOPS_TD
#define MLA_DIALECT_LANEOPS_TD

include "MlaBase.td"
include "mlir/Dialect/LLVMIR/LLVMOpBase.td"

// Most of these involve the whole warp. They claim unknown effects so that
// nothing moves them into code that only some lanes run.
class Mla_LaneOp<string mnemonic, list<Trait> traits = []>
    : Mla_Op<"lane." # mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Mla_ThreadIdOp : Mla_LaneOp<"thread_id", [Pure]> {
  let summary = "The thread's number in its block";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Mla_UniformOp : Mla_LaneOp<"uniform", [NoMemoryEffect]> {
  let summary = "A word that is the same in all lanes, made known as such";
  let arguments = (ins I32:$value);
  let results = (outs I32:$result);
}

def Mla_ShuffleOp : Mla_LaneOp<"shuffle"> {
  let summary = "The word that another lane holds";
  let arguments = (ins I32:$value, I32:$lane);
  let results = (outs I32:$result);
}

def Mla_ExchangeOp : Mla_LaneOp<"exchange"> {
  let summary = "The words of lanes l and l ^ `distance`, in either order";
  let arguments = (ins I32:$value, I32Attr:$distance);
  let results = (outs I32:$first, I32:$second);
  let hasVerifier = 1;
}

def Mla_TransposeOp : Mla_LaneOp<"transpose"> {
  let summary = "Transposes the 8 x 8 halves of words that a warp holds, a row in four lanes";
  let arguments = (ins I32:$value);
  let results = (outs I32:$result);
}

def Mla_VoteOp : Mla_LaneOp<"vote"> {
  let summary = "Whether the flag is set in any lane";
  let arguments = (ins I1:$flag);
  let results = (outs I1:$result);
}

def Mla_PermuteOp : Mla_LaneOp<"permute", [Pure]> {
  let summary = "Picks four of two words' bytes";
  let description = [{
    Nibble i of `selector` names the result's byte i. 0 to 3 are those of `low`.
    On chips that multiply bf16 pairs, adding 8 gives eight copies of its sign.
  }];
  let arguments = (ins I32:$low, I32:$high, I32Attr:$selector);
  let results = (outs I32:$result);
}

def Mla_LookUpOp : Mla_LaneOp<"look_up", [Pure]> {
  let summary = "Replaces each byte of `indices`, from 0 to 7, by that byte of `table`";
  let arguments = (ins I32:$indices, I64Attr:$table);
  let results = (outs I32:$result);
}

def Mla_SelectBitsOp : Mla_LaneOp<"select_bits", [Pure]> {
  let summary = "The bits of `first` where `mask` is set, and elsewhere those of `second`";
  let arguments = (ins I32:$first, I32:$second, I32Attr:$mask);
  let results = (outs I32:$result);
}

def Mla_ConvertPairOp : Mla_LaneOp<"convert_pair", [Pure]> {
  let summary = "Widens one pair of a word's elements, by the target's table";
  let arguments = (ins I32:$word, Optional<F32>:$scale, StrAttr:$instruction,
                       I32Attr:$pair);
  let results = (outs FixedVectorOfLengthAndType<[2], [BF16, F16, F32]>:$result);
  let hasVerifier = 1;
}

def Mla_RoundPairOp : Mla_LaneOp<"round_pair", [Pure]> {
  let summary = "Rounds two numbers to the chip's fp8, into one half of a word";
  let arguments = (ins F32:$low, F32:$high, I32:$word, I32Attr:$pair);
  let results = (outs I32:$result);
  let hasVerifier = 1;
}

def Mla_MmaOp : Mla_LaneOp<"mma", [AttrSizedOperandSegments]> {
  let summary = "A matrix instruction from the target's table";
  let description = [{
    The low bytes of the two `powers`, if given, scale this lane's part of A and of B.
  }];
  let arguments = (ins Variadic<I32>:$a, Variadic<I32>:$b, Variadic<F32>:$c, Variadic<I32>:$powers,
                       StrAttr:$instruction, DefaultValuedAttr<I32Attr, "0">:$shift);
  let results = (outs Variadic<F32>:$results);
  let assemblyFormat = [{
    $instruction `[` $a `]` `[` $b `]` `[` $c `]` (`scaled` $powers^)? attr-dict `:` type($results)
  }];
  let hasVerifier = 1;
}

def Mla_GroupMmaOp : Mla_LaneOp<"group_mma", [AttrSizedOperandSegments]> {
  let summary = "A run of the target's group instruction, on one set of sums";
  let description = [{
    Step i reads its operands at `lhs + lhs_offsets[i]` and `rhs + rhs_offsets[i]`.
    The tile types say how they are laid out. With no `lhs`, each step takes
    four words of `a`. The results may only go to another such op, or to
    `mla.block.await_dots`.
  }];
  let arguments = (ins Optional<LLVM_PointerInAddressSpace<3>>:$lhs, LLVM_PointerInAddressSpace<3>:$rhs,
                       Variadic<F32>:$c, Variadic<I32>:$a, DenseI32ArrayAttr:$lhs_offsets,
                       DenseI32ArrayAttr:$rhs_offsets, TypeAttrOf<Mla_Tile>:$lhs_tile,
                       TypeAttrOf<Mla_Tile>:$rhs_tile, UnitAttr:$transposed);
  let results = (outs Variadic<F32>:$results);
  let assemblyFormat = [{
    `[` $lhs `]` `,` $rhs `[` $a `]` `[` $c `]` attr-dict `:` type($results)
  }];
  let hasVerifier = 1;
}

def Mla_OpenBatchOp : Mla_LaneOp<"open_batch", [
    RangedTypesMatchWith<"results are like words", "words", "results", "$_self">]> {
  let summary = "Gives words that the lane has just computed to the next `mla.lane.group_mma`s";
  let arguments = (ins Variadic<I32>:$words);
  let results = (outs Variadic<I32>:$results);
  let assemblyFormat = "$words attr-dict `:` type($words)";
}

def Mla_CloseBatchOp : Mla_LaneOp<"close_batch"> {
  let summary = "Waits for all batches but the last `pending`, which frees their words' registers";
  let arguments = (ins I32Attr:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Mla_MatrixLoadOp : Mla_LaneOp<"matrix_load"> {
  let summary = "A read of shared memory that deals its bytes out across lanes";
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$address, StrAttr:$instruction);
  let results = (outs Variadic<I32>:$words);
  let hasVerifier = 1;
}

def Mla_MatrixStoreOp : Mla_LaneOp<"matrix_store"> {
  let summary = "A write of shared memory that gathers its bytes from across lanes";
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$address, Variadic<I32>:$words,
                       StrAttr:$instruction);
  let hasVerifier = 1;
}

def Mla_AwaitReadsOp : Mla_LaneOp<"await_reads"> {
  let summary = "Waits at once for all earlier reads of shared memory but the last `left`";
  let arguments = (ins DefaultValuedAttr<I32Attr, "0">:$left);
  let assemblyFormat = "attr-dict";
}

def Mla_LaneArriveOp : Mla_LaneOp<"arrive"> {
  let summary = "Adds one to a counter, and says whether it held `others`";
  let description = [{
    If it did, the counter goes back to 0. For the whole device, the op is a
    release, and also an acquire when it gives true.
  }];
  let arguments = (ins LLVM_PointerInAddressSpace<1>:$counter, I32:$others);
  let results = (outs I1:$result);
}

def Mla_LaneCopyOp : Mla_LaneOp<"copy"> {
  let summary = "Starts one copy instruction from global to shared memory";
  let description = [{
    Lane l moves `bytes` from `source + source_offset`, or zeros if it is not
    `valid`, to `destination + destination_offset + l * bytes`. `destination` is
    the same in all lanes.
  }];
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$destination,
                       LLVM_PointerInAddressSpace<1>:$source, I1:$valid,
                       I32Attr:$destination_offset, I32Attr:$source_offset,
                       I32Attr:$bytes);
  let hasVerifier = 1;
}

def Mla_ElectOp : Mla_LaneOp<"elect"> {
  let summary = "True in one lane of the warp";
  let results = (outs I1:$result);
}

def Mla_InitSignalsOp : Mla_LaneOp<"init_signals"> {
  let summary = "Readies a row of signals; the whole block must run it, once";
  let description = [{
    Each signal's phases end once so many warps have raised it.
  }];
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$signals, DenseI32ArrayAttr:$warps);
}

def Mla_HoldSignalOp : Mla_LaneOp<"hold_signal"> {
  let summary = "Keeps a signal's phase open until the lane's earlier copies have landed";
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$signal);
}

def Mla_ExpectBytesOp : Mla_LaneOp<"expect_bytes"> {
  let summary = "Keeps a signal's phase open until bulk copies have brought `bytes` more";
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$signal, I32Attr:$bytes);
}

def Mla_RaiseSignalOp : Mla_LaneOp<"raise_signal"> {
  let summary = "Counts the warp on a signal, behind all its lanes' accesses";
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$signal);
}

def Mla_FenceForGroupsOp : Mla_LaneOp<"fence_for_groups"> {
  let summary = "Makes the writes that the lane has seen visible to group instructions";
  let assemblyFormat = "attr-dict";
}

def Mla_LaneBulkCopyOp : Mla_LaneOp<"bulk_copy"> {
  let summary = "Starts one bulk copy, which counts its bytes on `signal`";
  let description = [{
    `map` describes the tensor and the box to copy, as an entry of `tensor_maps`
    in `mla.launch` does.
  }];
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$destination,
                       LLVM_PointerInAddressSpace<3>:$signal, Variadic<I32>:$coordinates,
                       DictionaryAttr:$map);
}

def Mla_AwaitSignalOp : Mla_LaneOp<"await_signal"> {
  let summary = "Waits until a signal's phase of that parity is over";
  let arguments = (ins LLVM_PointerInAddressSpace<3>:$signal, I32:$parity);
}

#endif // MLA_DIALECT_LANEOPS_TD

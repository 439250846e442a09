// The ops of a scheduled kernel.

#ifndef MLA_DIALECT_BLOCKOPS_TD
#define MLA_DIALECT_BLOCKOPS_TD

include "MlaBase.td"

class Mla_BlockOp<string mnemonic, list<Trait> traits = []>
    : Mla_Op<"block." # mnemonic, traits>;

def Mla_WidenOp : Mla_BlockOp<"widen", [Pure]> {
  let summary = "Converts stored floats for a matrix instruction";
  let description = [{
    Gives `values * scales * 2^-shift`, with `scales` and `order` as in
    `mla.dequantize`. With `ignore_nan`, a NaN may become a number, and so
    may that of an e4m3fn with a `shift`.
  }];
  let arguments = (ins Mla_Tile:$values, Optional<Mla_Tile>:$scales,
                       DefaultValuedAttr<I32Attr, "0">:$shift,
                       OptionalAttr<DenseI32ArrayAttr>:$order, UnitAttr:$ignore_nan);
  let results = (outs 2DTensorOf<[BF16, F16, F32]>:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Mla_BlockDotOp : Mla_BlockOp<"dot", [Pure, AllTypesMatch<["acc", "result"]>]> {
  let summary = "A dot on one matrix instruction";
  let description = [{
    `warps` says how many warps share out M, N and K. When several share K, the
    result has a leading axis with each one's sum. `swapped` gives `rhs` to the
    instruction as its A operand. An instruction that can scale divides the
    products by 2^`shift`.

    One tile of `factors`, with `order`, scales blocks of `rhs` as in `mla.dequantize`. If
    that is transposed, they are applied to each block's sum, so nothing is
    rounded. If not, `lhs` holds `f32`, and is scaled and rounded for each block.

    With fp4 operands there may instead be two `factors`, of `f8E8M0FNU`. They
    scale blocks of `lhs` and of `rhs` along K, and the instruction applies them.
  }];
  let arguments = (ins 2DTensorOf<[F32, BF16, F16, F8E4M3FN, F8E4M3FNUZ, F4E2M1FN]>:$lhs,
                       2DTensorOf<[BF16, F16, F8E4M3FN, F8E4M3FNUZ, F4E2M1FN]>:$rhs,
                       RankedTensorOf<[F32]>:$acc,
                       Variadic<2DTensorOf<[F32, F8E8M0FNU]>>:$factors,
                       StrAttr:$instruction,
                       ConfinedAttr<DenseI32ArrayAttr, [DenseArrayCount<3>]>:$warps,
                       UnitAttr:$transposed, UnitAttr:$swapped,
                       DefaultValuedAttr<I32Attr, "0">:$shift,
                       OptionalAttr<DenseI32ArrayAttr>:$order);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $instruction operands attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// Those that the instruction does not apply, if there are any.
    ::mlir::Value getScales() {
      return getFactors().size() == 1 ? getFactors().front() : nullptr;
    }
    /// Those that it applies, to `lhs` and to `rhs`.
    ::mlir::MutableOperandRange getPowersMutable() {
      return getFactorsMutable().slice(0, getFactors().size() == 2 ? 2 : 0);
    }
  }];
  let hasVerifier = 1;
}

def Mla_GroupDotOp : Mla_BlockOp<"group_dot", [MemoryEffects<[MemRead]>,
    AttrSizedOperandSegments, AllTypesMatch<["acc", "result"]>]> {
  let summary = "A dot on `wgmma`, which warp groups issue";
  let description = [{
    `groups` says how many warp groups share out M and N. One operand is a
    buffer, and the other a buffer or a tile in registers. If that is `rhs`, the
    instruction takes it as A and computes the transposed product. `lhs` may
    cover only part of the K of a buffer, from `first_k` on.

    A transposed `rhs` in registers may have `scales` and an `order`, as in
    `mla.block.dot`. Such a dot is never `async`. A thread widens `batch`
    instructions' worth of `rhs` at a time, while `pending` batches run.

    The result of an `async` dot goes only to another as its `acc`, or to
    `mla.block.await_dots`. Until then, the buffers are being read.
  }];
  let arguments = (ins Mla_FloatTile:$acc,
                       AnyTypeOf<[Mla_SharedType, Mla_Tile]>:$rhs, Optional<I32>:$rhs_slot,
                       AnyTypeOf<[Mla_SharedType, Mla_Tile]>:$lhs, Optional<I32>:$lhs_slot,
                       Optional<2DTensorOf<[F32]>>:$scales,
                       DefaultValuedAttr<I32Attr, "0">:$first_k,
                       ConfinedAttr<DenseI32ArrayAttr, [DenseArrayCount<2>]>:$groups,
                       UnitAttr:$transposed, UnitAttr:$async,
                       OptionalAttr<DenseI32ArrayAttr>:$order,
                       DefaultValuedAttr<ConfinedAttr<I32Attr, [IntPositive]>, "2">:$batch,
                       DefaultValuedAttr<ConfinedAttr<I32Attr, [IntNonNegative]>, "0">:$pending);
  let results = (outs Mla_FloatTile:$result);
  let assemblyFormat = [{
    $lhs (`[` $lhs_slot^ `]`)? `,` $rhs (`[` $rhs_slot^ `]`)? `,` $acc
    (`scaled` $scales^ `:` type($scales))? attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The tile that an operand is or holds.
    ::mlir::RankedTensorType getLhsTile();
    ::mlir::RankedTensorType getRhsTile();
    /// Whether `rhs` is in registers.
    bool isSwapped() { return !getRhsSlot(); }
  }];
  let hasVerifier = 1;
}

def Mla_AwaitDotsOp : Mla_BlockOp<"await_dots", [
    RangedTypesMatchWith<"results are like sums", "sums", "results", "$_self">]> {
  let summary = "Waits for all of a group's asynchronous dots, and gives their sums";
  let arguments = (ins Variadic<AnyTypeOf<[Mla_FloatTile, F32]>>:$sums);
  let results = (outs Variadic<AnyTypeOf<[Mla_FloatTile, F32]>>:$results);
  let assemblyFormat = "$sums attr-dict `:` type($sums)";
}

def Mla_AnyInRowsOp : Mla_BlockOp<"any_in_rows", [Pure]> {
  let summary = "A vote among the warps that share a row";
  let description = [{
    The result is true in each thread that holds part of a row with a set flag,
    and may be true in others. So a branch on it must leave other rows as they are.
  }];
  let arguments = (ins 2DTensorOf<[I1]>:$flags);
  let results = (outs I1:$result);
  let assemblyFormat = "$flags attr-dict `:` type($flags)";
}

def Mla_FoldColumnsOp : Mla_BlockOp<"fold_columns", [Pure]> {
  let summary = "Reduces what each thread holds of a row";
  let description = [{
    The result has a column for each thread that holds its own part of a row.
  }];
  let arguments = (ins Mla_ReduceKind:$kind, 2DTensorOf<[F32]>:$source);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$kind $source attr-dict `:` type($source) `to` type($result)";
  let extraClassDeclaration = [{
    /// `source` must have a layout.
    static ::mlir::RankedTensorType foldedType(::mlir::Type source);
  }];
  let hasVerifier = 1;
}

def Mla_ColumnOp : Mla_BlockOp<"column", [Pure, SameOperandsAndResultElementType]> {
  let summary = "One column of a tile";
  let arguments = (ins Mla_Tile:$source, I32Attr:$column);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = "$source `[` $column `]` attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Mla_PartitionOp : Mla_BlockOp<"partition", [SingleBlock, NoTerminator, NoRegionArguments,
    HasParent<"::mlir::func::FuncOp">]> {
  let summary = "A program that only some of the block's warps run";
  let description = [{
    It has `warps` warps from `first_warp` on, whose threads have `registers`
    each. Its layouts and barriers are those of a block of that size. Partitions
    come last in their kernel, and run at once. Only channels pass between them.
  }];
  let arguments = (ins StrAttr:$name, I32Attr:$first_warp, I32Attr:$warps,
                       I32Attr:$registers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Mla_ConvertLayoutOp : Mla_BlockOp<"convert_layout", [Pure,
    SameOperandsAndResultShape, SameOperandsAndResultElementType]> {
  let summary = "The same tile in another layout";
  let arguments = (ins Mla_Tile:$source);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Mla_ReduceInWarpOp : Mla_BlockOp<"reduce_in_warp", [Pure,
    SameOperandsAndResultElementType]> {
  let summary = "The part of an `mla.reduce` that needs no other warp";
  let description = [{
    The result has a new leading axis, with an entry for each warp that holds a
    different part of what is reduced.
  }];
  let arguments = (ins Mla_ReduceKind:$kind, Mla_Tile:$source,
                       OptionalAttr<I32Attr>:$axis);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = [{
    $kind $source (`along` $axis^)? attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_AllocOp : Mla_BlockOp<"alloc"> {
  let summary = "A buffer in shared memory";
  let description = [{
    It is in use from its first user to its last. `offset` is its place, in
    bytes, once shared memory has been allocated.
  }];
  let arguments = (ins OptionalAttr<I32Attr>:$offset);
  let results = (outs Res<Mla_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Mla_SharedLoadOp : Mla_BlockOp<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a slot of a shared buffer";
  let arguments = (ins Mla_SharedType:$buffer, I32:$slot);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = [{
    $buffer `[` $slot `]` attr-dict `:` qualified(type($buffer)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_SharedStoreOp : Mla_BlockOp<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a slot of a shared buffer";
  let arguments = (ins Mla_Tile:$value, Mla_SharedType:$buffer, I32:$slot);
  let assemblyFormat = [{
    $value `,` $buffer `[` $slot `]` attr-dict `:` type($value) `->`
    qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Mla_CopyOp : Mla_BlockOp<"copy", [AttrSizedOperandSegments]> {
  let summary = "Starts copying a tile from a view into a shared buffer";
  let description = [{
    Indices are those of `mla.load`. Each lane moves `bytes` at a time. The tile
    has arrived after `mla.block.commit` and `mla.block.wait`. If `enabled` is
    false, the slot's contents become undefined.

    If `is_run` holds, a `mla.block.bulk_copy` from `first` and `along` that
    dimension would fetch the same tile.
  }];
  let arguments = (ins Mla_ViewType:$view, Variadic<Mla_Index>:$indices,
                       Mla_SharedType:$buffer, I32:$slot, Optional<I1>:$enabled,
                       I32Attr:$bytes, Optional<I1>:$is_run, Variadic<I32>:$first,
                       OptionalAttr<I32Attr>:$along);
  let assemblyFormat = [{
    $view `[` $indices `]` `into` $buffer `[` $slot `]` (`if` $enabled^)?
    (`run` `[` $first^ `]` `if` $is_run)? attr-dict
    `:` qualified(type($view)) `` `[` type($indices) `]` `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Mla_PrefetchOp : Mla_BlockOp<"prefetch"> {
  let summary = "Asks the L2 cache for a tile that will be loaded soon";
  let description = [{
    Indices are those of `mla.load`. What is outside the view is not asked for.
  }];
  let arguments = (ins Mla_ViewType:$view, Variadic<Mla_Index>:$indices,
                       TypeAttrOf<Mla_Tile>:$tile);
  let assemblyFormat = [{
    $view `[` $indices `]` `as` $tile attr-dict `:` qualified(type($view)) `` `[` type($indices) `]`
  }];
  let hasVerifier = 1;
}

def Mla_AnyElementOp : Mla_BlockOp<"any_element", [Pure,
    TypesMatchWith<"result is an element of source", "source", "result",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "One of a tile's elements; threads agree on it only if all are equal";
  let arguments = (ins 1DTensorOf<[I32, I64]>:$source);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def Mla_BulkCopyOp : Mla_BlockOp<"bulk_copy"> {
  let summary = "Has the copy engine fetch consecutive rows of a view";
  let description = [{
    The tile starts at `first`, and its rows go `along` one dimension. What is
    outside the view reads as zero. The view's sizes and strides must be
    positive. The slot's signal is not raised until the copy has landed.
  }];
  let arguments = (ins Mla_ViewType:$view, Variadic<I32>:$first,
                       Mla_SharedType:$buffer, I32:$slot, Mla_SharedType:$signals,
                       I32Attr:$along);
  let assemblyFormat = [{
    $view `[` $first `]` `along` $along `into` $buffer `[` $slot `]` `,` $signals attr-dict
    `:` qualified(type($view)) `->` qualified(type($buffer)) `,` qualified(type($signals))
  }];
  let hasVerifier = 1;
}

class Mla_SignalOp<string mnemonic, dag more = (ins)> : Mla_BlockOp<mnemonic> {
  let arguments = !con((ins Mla_SharedType:$signals, I32:$slot), more);
  let assemblyFormat = "$signals `[` $slot `]` attr-dict `:` qualified(type($signals))";
  let hasVerifier = 1;
}

def Mla_NextSlotOp : Mla_BlockOp<"next_slot"> {
  let summary = "The slot of a channel that this partition comes to next";
  let description = [{
    A channel is some buffers with as many slots, and `signals` with two i64 in
    each slot: one for full and one for empty. One partition takes each slot in
    turn through `mla.block.acquire` and `mla.block.commit_to`, and the others
    through `mla.block.await` and `mla.block.release`. A ring within one program
    has only the first i64, and barriers keep its slots from being filled early.
  }];
  let arguments = (ins Mla_SharedType:$signals);
  let results = (outs I32:$result);
  let assemblyFormat = "$signals attr-dict `:` qualified(type($signals))";
  let hasVerifier = 1;
}

def Mla_AcquireOp : Mla_SignalOp<"acquire"> {
  let summary = "Waits until all readers have released a slot of a channel";
}

def Mla_CommitToOp : Mla_SignalOp<"commit_to", (ins UnitAttr:$copies, UnitAttr:$for_groups)> {
  let summary = "Raises a slot's signal once all warps have come here";
  let description = [{
    With `copies`, all earlier `mla.block.copy` must have landed too. With
    `for_groups`, what the lanes wrote becomes visible to `mla.block.group_dot`.
  }];
}

def Mla_AwaitOp : Mla_SignalOp<"await"> {
  let summary = "Waits until a slot's signal is raised";
  let description = [{
    The tiles that it stands for can then be read without a barrier.
  }];
}

def Mla_ReleaseOp : Mla_SignalOp<"release"> {
  let summary = "Says that this partition has done reading a slot of a channel";
}

def Mla_BlockArriveOp : Mla_BlockOp<"arrive"> {
  let summary = "The first thread's part of an `mla.arrive`";
  let description = [{
    The result has an element for each thread, and all but the first are false.
    Barriers on both sides extend the ordering to the other threads.
  }];
  let arguments = (ins Mla_ViewType:$view, I32:$index, I32:$count);
  let results = (outs 1DTensorOf<[I1]>:$result);
  let assemblyFormat = [{
    $view `[` $index `]` `of` $count attr-dict `:` qualified(type($view)) `->` type($result)
  }];
}

def Mla_CommitOp : Mla_BlockOp<"commit"> {
  let summary = "Closes a group of copies";
  let assemblyFormat = "attr-dict";
}

def Mla_WaitOp : Mla_BlockOp<"wait"> {
  let summary = "Waits for a warp's copies, except the newest";
  let description = [{
    The last `groups` groups, which take `copies` instructions, may stay in
    flight. `buffers` are those that the others were writing.
  }];
  let arguments = (ins Variadic<Mla_SharedType>:$buffers, I32Attr:$groups,
                       I32Attr:$copies);
  let assemblyFormat = "attr-dict ($buffers^ `:` qualified(type($buffers)))?";
  let hasVerifier = 1;
}

def Mla_BarrierOp : Mla_BlockOp<"barrier"> {
  let summary = "Orders all warps' accesses to shared memory, except copies in flight";
  let description = [{
    With `for_groups`, what was written also becomes visible to
    `mla.block.group_dot`. With `for_global`, it orders their accesses to global
    memory too. On chips whose barriers vote, `any` says whether one of `flags`
    is set in any thread.
  }];
  let arguments = (ins Optional<AnyTypeOf<[I1, RankedTensorOf<[I1]>]>>:$flags,
                       UnitAttr:$for_groups, UnitAttr:$for_global);
  let results = (outs Optional<I1>:$any);
  let builders = [OpBuilder<(ins), [{}]>];
  let assemblyFormat = "(`on` $flags^ `:` type($flags) `->` type($any))? attr-dict";
  let hasVerifier = 1;
}

#endif // MLA_DIALECT_BLOCKOPS_TD

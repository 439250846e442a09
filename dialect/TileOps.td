//===- TileOps.td - The ops that kernels are written in -------------------===//

#ifndef MLA_TILE_OPS_TD
#define MLA_TILE_OPS_TD

include "MlaBase.td"

def Mla_ParamOp : Mla_Op<"param", [Pure]> {
  let summary = "The value of a compile-time parameter";
  let description = [{
    Becomes a constant when the kernel is specialised, so an `scf.if` on it
    costs nothing at run time.

    ```mlir
    %heads = mla.param "heads" : i32
    ```
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyTypeOf<[I1, I32, F32]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Mla_ProgramIdOp : Mla_Op<"program_id", [Pure]> {
  let summary = "This program's place in the grid, along axis 0, 1 or 2";
  let description = [{
    ```mlir
    %row = mla.program_id 0
    ```
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<2>]>:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Mla_AwaitPreviousOp : Mla_Op<"await_previous"> {
  let summary = "Waits for the previous kernel on the stream";
  let description = [{
    Some chips start a kernel while the previous one still runs. A kernel
    without this op waits before it does anything. A kernel with it may first
    read what the previous kernel also only reads, provided that one is an `mla`
    kernel; at least one of its programs must reach the op.

    ```mlir
    mla.await_previous
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Mla_RangeOp : Mla_Op<"range", [Pure]> {
  let summary = "The tile start, start + 1, start + 2, ...";
  let description = [{
    ```mlir
    %tokens = mla.range %first : tensor<64xi32>
    ```
  }];
  let arguments = (ins I32:$start);
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = "$start attr-dict `:` type($result)";
}

def Mla_SplatOp : Mla_Op<"splat", [Pure,
    TypesMatchWith<"value has the tile's element type", "result", "value",
                   "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "A tile filled with one scalar";
  let description = [{
    ```mlir
    %zeros = mla.splat %zero : tensor<16x512xf32>
    ```
  }];
  let arguments = (ins Mla_Scalar:$value);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Mla_BroadcastOp : Mla_Op<"broadcast", [Pure]> {
  let summary = "Repeats a 1-D tile along a new axis";
  let description = [{
    `along 1` gives each row one value; `along 0` gives each column one.

    ```mlir
    %by_row = mla.broadcast %x along 1 : tensor<16xf32> to tensor<16x512xf32>
    ```
  }];
  let arguments = (ins Mla_Tile:$source, I32Attr:$axis);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = [{
    $source `along` $axis attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_ViewOp : Mla_Op<"view", [Pure, AttrSizedOperandSegments]> {
  let summary = "Gives memory a shape";
  let description = [{
    `sizes` counts elements, and none may be negative. `strides` counts bytes
    and leaves out the last dimension, which is dense.

    Where a tile runs along the last dimension it is moved in pieces of `align`
    bytes (a power of two, 16 at most and by default). The base and the strides
    must then be multiples of a piece. A piece that the view's edge cuts, or
    that starts at an odd column, is moved element by element; a constant first
    column must not cause that.

    ```mlir
    %rows = mla.view %base[%count, %c512] strides [%row_bytes] : !mla.view<2, bf16>
    ```
  }];
  let arguments = (ins Mla_PtrType:$base, Variadic<I32>:$sizes,
                       Variadic<I32>:$strides,
                       DefaultValuedAttr<I32Attr, "16">:$align);
  let results = (outs Mla_ViewType:$result);
  let assemblyFormat = [{
    $base `[` $sizes `]` (`strides` `[` $strides^ `]`)? (`align` $align^)?
    attr-dict `:` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Mla_LoadOp : Mla_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a scalar or a tile from a view";
  let description = [{
    There is one index for each of the view's dimensions. Indices that are tiles
    all have the length of the result's first axis and pick its entries one by
    one, which is how pages are gathered. The result's remaining axis, if it has
    one, runs along the view's last dimension from the last index on.

    What lies outside the view, as a negative index does, reads as all bits zero
    and touches no memory. Floats arrive as `f32`, exactly. A view of `i64` may
    also be read as `i32`, which keeps the low 32 bits.

    A program's loads and stores through one pointer argument take effect in
    the order written. What another program of the launch stores, it may load
    only after an `mla.arrive` has given true, and only through the pointer
    argument that it was stored through.

    ```mlir
    %k = mla.load %cache[%pages, %offsets, %c0]
        : !mla.view<3, bf16>[tensor<64xi32>, tensor<64xi32>, i32] -> tensor<64x512xf32>
    ```
  }];
  let arguments = (ins Mla_ViewType:$view, Variadic<Mla_Index>:$indices);
  let results = (outs Mla_Value:$result);
  let assemblyFormat = [{
    $view `[` $indices `]` attr-dict `:` qualified(type($view))
    `` `[` type($indices) `]` `->` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_StoreOp : Mla_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a scalar or a tile to a view";
  let description = [{
    Indices are those of `mla.load`. What lies outside the view is dropped.
    Floats are rounded as by `mla.round`. If two of a tile's elements have one
    address, either may stay. 4-bit elements are stored in whole bytes, so the
    first column and the view's last size must be even constants.

    ```mlir
    mla.store %o, %out[%rows, %c0]
        : tensor<16x512xf32> -> !mla.view<2, bf16>[tensor<16xi32>, i32]
    ```
  }];
  let arguments = (ins Mla_Value:$value, Mla_ViewType:$view,
                       Variadic<Mla_Index>:$indices);
  let assemblyFormat = [{
    $value `,` $view `[` $indices `]` attr-dict `:` type($value) `->`
    qualified(type($view)) `` `[` type($indices) `]`
  }];
  let hasVerifier = 1;
}

def Mla_RoundOp : Mla_Op<"round", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "What a store to a view of a float type and a load would give";
  let description = [{
    The type may be a parameter's name. Rounding is to the nearest, with ties to
    even. `bf16` and `f16` overflow to infinity. Types of 8 bits or fewer
    saturate: larger numbers and infinities become the largest finite value.
    Zero keeps its sign, except in `f8E4M3FNUZ`. NaN stays NaN, except that
    `f4E2M1FN` has none and takes +0.

    `f8E8M0FNU` ignores the sign, rounds ties up, and turns all that is below
    2^-127 into 2^-127.

    ```mlir
    %scales = mla.round %x to f8E4M3FN : tensor<64x32xf32>
    ```
  }];
  let arguments = (ins AnyTypeOf<[F32, RankedTensorOf<[F32]>]>:$source,
                       AnyAttrOf<[TypeAttr, StrAttr]>:$stored);
  let results = (outs AnyTypeOf<[F32, RankedTensorOf<[F32]>]>:$result);
  let assemblyFormat = [{
    $source `to` custom<StoredType>($stored) attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_ArriveOp : Mla_Op<"arrive"> {
  let summary = "Counts this program in, and says whether it came last";
  let description = [{
    Makes the program's earlier stores visible to the whole device, and adds one
    to a counter that was 0 before the first arrival. Arrival number `count`
    gets true and sets the counter back to 0, and its later loads see what all
    the arrivers stored before they arrived. No program waits for another. An
    index outside the view gives false.

    ```mlir
    %last = mla.arrive %counters[%i] of %count : !mla.view<1, i32>
    ```
  }];
  let arguments = (ins Mla_ViewType:$view, I32:$index, I32:$count);
  let results = (outs I1:$result);
  let assemblyFormat = [{
    $view `[` $index `]` `of` $count attr-dict `:` qualified(type($view))
  }];
  let hasVerifier = 1;
}

def Mla_DequantizeOp : Mla_Op<"dequantize", [Pure,
    AllTypesMatch<["values", "result"]>]> {
  let summary = "Multiplies each block of a row by its scale";
  let description = [{
    The rows of `values` are cut into as many equal blocks as `scales` has
    columns. With `order`, they are cut into as many as that has entries, and
    entry i is the column of `scales` for block i. Each bit of i must add a
    column bit of its own to the first entry, or nothing: so `order` can be an
    aligned run, or one whose bits are permuted.

    ```mlir
    %k = mla.dequantize %codes, %scales : tensor<64x512xf32>, tensor<64x16xf32>
    %part = mla.dequantize %few, %scales {order = array<i32: 4, 6, 5, 7>}
        : tensor<64x128xf32>, tensor<64x16xf32>
    ```
  }];
  let arguments = (ins Mla_FloatTile:$values, Mla_FloatTile:$scales,
                       OptionalAttr<DenseI32ArrayAttr>:$order);
  let results = (outs Mla_FloatTile:$result);
  let assemblyFormat = [{
    $values `,` $scales attr-dict `:` type($values) `,` type($scales)
  }];
  let hasVerifier = 1;
}

def Mla_DotOp : Mla_Op<"dot", [Pure, AllTypesMatch<["acc", "result"]>]> {
  let summary = "acc + lhs x rhs, on the chip's matrix instructions";
  let description = [{
    `lhs` is M x K. `rhs` is K x N, or N x K when `transposed`. Sums are `f32`,
    in any order.

    When both operands come straight from loads of types of 16 bits or fewer
    (`rhs` may pass through `mla.dequantize`), the products are exact, except
    that elements of `lhs` more than 2^28 below their row's largest may be
    rounded. Otherwise both operands may be rounded to `bf16`. Even then, a
    loaded value is not rounded again for its scale, if blocks have 16 elements
    or more: the scale goes on the sums, or on `lhs` before that is rounded.

    That is `precision bf16`, the default. With `bf16x2`, what would be rounded
    is split into two `bf16` terms instead, which keeps 16 bits of a finite number
    and takes up to three times the products. With `fp8`, loaded fp8 operands go to
    the chip's fp8 instruction if `rhs` is transposed. Its sums may keep as few as 14 bits.
    On gfx950 so do fp4 operands, if neither has scales, or both have `f8E8M0FNU` ones
    for blocks of 32 or more.

    Two promises make narrow `rhs` types cheaper to widen: `lhs_below_exp2 = e`
    says that |lhs| <= 2^e, and `ignore_rhs_nan` lets a NaN in `rhs` count as
    any number.

    ```mlir
    %s = mla.dot %q, transposed %k, %zeros
        : tensor<16x512xf32>, tensor<64x512xf32> -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Mla_FloatTile:$lhs, Mla_FloatTile:$rhs,
                       Mla_FloatTile:$acc, UnitAttr:$transposed,
                       OptionalAttr<I64Attr>:$lhs_below_exp2,
                       UnitAttr:$ignore_rhs_nan,
                       DefaultValuedAttr<Mla_Precision, "Precision::Bf16">:$precision);
  let results = (outs Mla_FloatTile:$result);
  let assemblyFormat = [{
    $lhs `,` (`transposed` $transposed^)? $rhs `,` $acc (`precision` $precision^)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_ReduceOp : Mla_Op<"reduce", [Pure]> {
  let summary = "Combines a tile along one axis, or all of it into a scalar";
  let description = [{
    `add`, `max` and `min` take numbers; integers are signed, and `max` and
    `min` pass over NaN. `any` takes `i1`. Without an axis the result is a
    scalar.

    ```mlir
    %sums = mla.reduce add %x along 1 : tensor<16x64xf32> -> tensor<16xf32>
    %some = mla.reduce any %flags : tensor<64xi1> -> i1
    ```
  }];
  let arguments = (ins Mla_ReduceKind:$kind, Mla_Tile:$source,
                       OptionalAttr<I32Attr>:$axis);
  let results = (outs Mla_Value:$result);
  let assemblyFormat = [{
    $kind $source (`along` $axis^)? attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_ArgmaxOp : Mla_Op<"argmax", [Pure]> {
  let summary = "Where a tile's largest number is, along one axis or in all of it";
  let description = [{
    Gives the first such place, as an `i32`; without an axis, the place in
    row-major order. It passes over NaN, and gives 0 if there is nothing else.
    The tile's sizes are powers of two.

    ```mlir
    %best = mla.argmax %x along 1 : tensor<16x64xf32> -> tensor<16xi32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32, I32, I64]>:$source, OptionalAttr<I32Attr>:$axis);
  let results = (outs Mla_Index:$result);
  let assemblyFormat = "$source (`along` $axis^)? attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Mla_ScanOp : Mla_Op<"scan", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Running sums along an axis";
  let description = [{
    Each element becomes the sum, in any order, of itself and those before it.
    The tile's sizes are powers of two.

    ```mlir
    %totals = mla.scan %x along 1 : tensor<16x64xi32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32, I32, I64]>:$source, I32Attr:$axis);
  let results = (outs RankedTensorOf<[F32, I32, I64]>:$result);
  let assemblyFormat = "$source `along` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Mla_ReshapeOp : Mla_Op<"reshape", [Pure]> {
  let summary = "The same elements in another shape, in row-major order";
  let description = [{
    All sizes are powers of two. On a GPU, each element stays in its register.

    ```mlir
    %pairs = mla.reshape %x : tensor<128xf32> to tensor<64x2xf32>
    ```
  }];
  let arguments = (ins Mla_Tile:$source);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Mla_TransposeTileOp : Mla_Op<"transpose", [Pure]> {
  let summary = "Exchanges a tile's rows and columns";
  let description = [{
    Both sizes are powers of two. On a GPU, each element stays in its register.

    ```mlir
    %turned = mla.transpose %x : tensor<16x64xf32> to tensor<64x16xf32>
    ```
  }];
  let arguments = (ins Mla_Tile:$source);
  let results = (outs Mla_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Mla_OnlineSoftmaxOp : Mla_Op<"online_softmax", [Pure,
    AllTypesMatch<["scores", "sums", "weights", "new_sums"]>,
    AllTypesMatch<["level", "new_level"]>, AllTypesMatch<["acc", "new_acc"]>]> {
  let summary = "One step of a base-2 softmax over a long row";
  let description = [{
    Gives `weights = 2^(scores - new_level)`, where each row's level is raised
    as needed to keep its weights at most 2^6. `sums` and `acc` are rescaled to
    the new level, and the weights are added to `sums`, whose rows add up to the
    softmax's denominators. The level may be up to 6 below the maximum or 8
    above it, so that most steps rescale nothing.

    Start with the lowest finite level and with zeros. A score of -inf gets the
    weight 0.

    ```mlir
    %p, %level2, %sums2, %acc2 = mla.online_softmax %s, %level, %sums, %acc
        : tensor<16x64xf32>, tensor<16xf32>, tensor<16x512xf32>
    ```
  }];
  let arguments = (ins Mla_FloatTile:$scores, Mla_FloatRow:$level,
                       Mla_FloatTile:$sums, Mla_FloatTile:$acc);
  let results = (outs Mla_FloatTile:$weights, Mla_FloatRow:$new_level,
                      Mla_FloatTile:$new_sums, Mla_FloatTile:$new_acc);
  let assemblyFormat = [{
    $scores `,` $level `,` $sums `,` $acc attr-dict `:` type($scores) `,`
    type($level) `,` type($acc)
  }];
  let extraClassDeclaration = [{
    /// How far a score may exceed its row's level before the level is raised.
    static constexpr float slack = 6;
  }];
  let hasVerifier = 1;
}

def Mla_SplitReduceOp : Mla_Op<"split_reduce", [Pure,
    AllTypesMatch<["row", "new_row"]>,
    OptionalTypesMatchWith<"scales are like part_lse", "part_lse", "scales", "$_self">]> {
  let summary = "Merges normalised partial rows by their log-sum-exp";
  let description = [{
    Each row of `parts` is a softmax-weighted mean, and `part_lse` holds the
    natural log of its total weight. They are merged with one more such pair,
    `row` and `lse`. A part whose lse is -inf is left out even if it holds NaN;
    with nothing else, the result is 0 and -inf.

    With `times %scales`, each row of `parts` counts times its scale, and must be
    finite even if it is left out.

    ```mlir
    %row2, %lse2 = mla.split_reduce %parts, %part_lse into %row, %lse
        : tensor<8x512xf32>, tensor<8xf32>, tensor<512xf32>
    ```
  }];
  let arguments = (ins Mla_FloatTile:$parts, Mla_FloatRow:$part_lse,
                       Mla_FloatRow:$row, F32:$lse,
                       Optional<Mla_FloatRow>:$scales);
  let results = (outs Mla_FloatRow:$new_row, F32:$new_lse);
  let assemblyFormat = [{
    $parts (`times` $scales^)? `,` $part_lse `into` $row `,` $lse attr-dict `:`
    type($parts) `,` type($part_lse) `,` type($row)
  }];
  let hasVerifier = 1;
}

include "RowOps.td"

#endif // MLA_TILE_OPS_TD

//===- RowOps.td - Ops on arguments, records and parts of rows ------------===//

#ifndef MLA_ROW_OPS_TD
#define MLA_ROW_OPS_TD

include "MlaBase.td"

def Mla_SizeOp : Mla_Op<"size", [Pure]> {
  let summary = "The size of one of a view's dimensions";
  let description = [{
    ```mlir
    %pages = mla.size %cache[0] : !mla.rows<2, "format">
    ```
  }];
  let arguments = (ins AnyTypeOf<[Mla_ViewType, Mla_RowsType]>:$view, I32Attr:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$view `[` $axis `]` attr-dict `:` type($view)";
  let hasVerifier = 1;
}

def Mla_LoadRowsOp : Mla_Op<"load_rows", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads records, and gives their values";
  let description = [{
    There is an index for each dimension. Those that are tiles, of which there
    is at least one, pick the result's rows. A record outside the array reads as
    zeros. To `mla.dot`, the result is as good as loads and `mla.dequantize`.

    ```mlir
    %k = mla.load_rows %cache[%pages, %offsets]
        : !mla.rows<2, "format">[tensor<64xi32>, tensor<64xi32>] -> tensor<64x576xf32>
    ```
  }];
  let arguments = (ins Mla_RowsType:$rows, Variadic<Mla_Index>:$indices);
  let results = (outs Mla_FloatTile:$result);
  let assemblyFormat = [{
    $rows `[` $indices `]` attr-dict `:` qualified(type($rows))
    `` `[` type($indices) `]` `->` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_StoreRowsOp : Mla_Op<"store_rows", [MemoryEffects<[MemWrite]>]> {
  let summary = "Quantises rows of values, and writes their records";
  let description = [{
    Indices are those of `mla.load_rows`. Each block's scale follows the
    record's rule, and values are rounded as by `mla.round`. Padding becomes zeros
    in a plane that holds only scales, and is left alone in the others.

    ```mlir
    mla.store_rows %k, %cache[%pages, %offsets]
        : tensor<64x576xf32> -> !mla.rows<2, "format">[tensor<64xi32>, tensor<64xi32>]
    ```
  }];
  let arguments = (ins Mla_FloatTile:$value, Mla_RowsType:$rows,
                       Variadic<Mla_Index>:$indices);
  let assemblyFormat = [{
    $value `,` $rows `[` $indices `]` attr-dict `:` type($value) `->`
    qualified(type($rows)) `` `[` type($indices) `]`
  }];
  let hasVerifier = 1;
}

def Mla_SliceOp : Mla_Op<"slice", [Pure]> {
  let summary = "A tile's columns from a constant one on";
  let description = [{
    ```mlir
    %v = mla.slice %k[%c0] : tensor<64x576xf32> to tensor<64x512xf32>
    ```
  }];
  let arguments = (ins Mla_FloatTile:$source, I32:$first);
  let results = (outs Mla_FloatTile:$result);
  let assemblyFormat = [{
    $source `[` $first `]` attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Mla_ConcatOp : Mla_Op<"concat", [Pure]> {
  let summary = "Tiles side by side";
  let description = [{
    ```mlir
    %k = mla.concat %latent, %rope
        : tensor<64x512xf32>, tensor<64x64xf32> to tensor<64x576xf32>
    ```
  }];
  let arguments = (ins Variadic<Mla_FloatTile>:$parts);
  let results = (outs Mla_FloatTile:$result);
  let assemblyFormat = "$parts attr-dict `:` type($parts) `to` type($result)";
  let hasVerifier = 1;
}

#endif // MLA_ROW_OPS_TD

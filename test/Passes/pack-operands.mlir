// DEFINE: %{params} = warp_specialize=1
// DEFINE: %{pack} = mla-opt %s --mla-specialize='target=sm_90 params=%{params}' \
// DEFINE:   --mla-expand-arguments --mla-decompose --mla-pack-operands

// bf16 holds fp8 times a power of two, so both dots take one pack of the products.

// RUN: %{pack} | FileCheck %s --check-prefix=EXACT
// EXACT:      mla.dequantize
// EXACT:      %[[PACK:.*]] = mla.block.pack
// EXACT:      mla.dot %{{.*}}, transposed %[[PACK]],
// EXACT:      mla.dot %{{.*}}, %[[PACK]],

// Other scales go on each block's sums, and on the lhs of each block of columns.

// REDEFINE: %{params} = warp_specialize=1,scale=f32
// RUN: %{pack} | FileCheck %s --check-prefix=BLOCKS --implicit-check-not=mla.dequantize
// BLOCKS:      mla.block.pack
// BLOCKS:      mla.dot {{.*}} transposed
// BLOCKS:      math.fma
// BLOCKS:      mla.dot {{.*}} transposed
// BLOCKS:      math.fma
// BLOCKS:      arith.mulf
// BLOCKS:      mla.dot
// BLOCKS:      arith.mulf
// BLOCKS:      mla.dot
// BLOCKS:      mla.concat

// REDEFINE: %{params} = warp_specialize=1,rows=32
// RUN: %{pack} | FileCheck %s --check-prefix=NONE
// REDEFINE: %{params} = warp_specialize=0
// RUN: %{pack} | FileCheck %s --check-prefix=NONE
// NONE-NOT: mla.block.pack

!rows = tensor<?xi32, ["rows"]>
!q = tensor<?x128xf32, ["rows"]>
!s = tensor<?x64xf32, ["rows"]>
!k = tensor<64x128xf32>

module attributes {mla.params = {rows = 64 : i32, scale = f8E8M0FNU}} {
func.func @both(%x: !mla.view<2, bf16>, %codes: !mla.view<2, f8E4M3FN>,
                %scales: !mla.view<2, "scale"> {mla.align = 1}, %y: !mla.view<2, f32>) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %row = mla.range %c0 : !rows
  %token = mla.range %c0 : tensor<64xi32>
  %q = mla.load %x[%row, %c0] : !mla.view<2, bf16>[!rows, i32] -> !q
  %stored = mla.load %codes[%token, %c0] : !mla.view<2, f8E4M3FN>[tensor<64xi32>, i32] -> !k
  %factors = mla.load %scales[%token, %c0] : !mla.view<2, "scale">[tensor<64xi32>, i32] -> tensor<64x2xf32>
  %k = mla.dequantize %stored, %factors : !k, tensor<64x2xf32>
  %no_s = mla.splat %zero : !s
  %no_o = mla.splat %zero : !q
  %s = mla.dot %q, transposed %k, %no_s : !q, !k -> !s
  %o = mla.dot %s, %k, %no_o : !s, !k -> !q
  mla.store %o, %y[%row, %c0] : !q -> !mla.view<2, f32>[!rows, i32]
  return
}
}

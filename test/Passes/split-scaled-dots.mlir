// DEFINE: %{params} = warp_specialize=1
// DEFINE: %{split} = mla-opt %s --mla-specialize='target=sm_90 params=%{params}' \
// DEFINE:   --mla-expand-arguments --mla-decompose --mla-split-scaled-dots

// Blocks along K keep their scales. Along N, each scales its own copy of lhs.

// RUN: %{split} | FileCheck %s
// CHECK:      %[[K:.*]] = mla.dequantize
// CHECK:      %[[S:.*]] = mla.dot %{{.*}}, transposed %[[K]],
// CHECK:      mla.block.column %{{.*}}[0]
// CHECK:      %[[FIRST:.*]] = arith.mulf %[[S]]
// CHECK:      mla.dot %[[FIRST]]
// CHECK:      mla.block.column %{{.*}}[1]
// CHECK:      %[[SECOND:.*]] = arith.mulf %[[S]]
// CHECK:      mla.dot %[[SECOND]]
// CHECK:      mla.concat

// bf16 holds fp8 times a power of two.

// REDEFINE: %{params} = warp_specialize=1,scale=f8E8M0FNU
// RUN: %{split} | FileCheck %s --check-prefix=NONE
// REDEFINE: %{params} = warp_specialize=0
// RUN: %{split} | FileCheck %s --check-prefix=NONE
// NONE-NOT: mla.block.column

!rows = tensor<64xi32>
!wide = tensor<64x128xf32>
!s = tensor<64x64xf32>

module attributes {mla.params = {scale = f32}} {
func.func @both(%x: !mla.view<2, bf16>, %codes: !mla.view<2, f8E4M3FN>,
                %scales: !mla.view<2, "scale"> {mla.align = 1}, %y: !mla.view<2, f32>) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %row = mla.range %c0 : !rows
  %q = mla.load %x[%row, %c0] : !mla.view<2, bf16>[!rows, i32] -> !wide
  %stored = mla.load %codes[%row, %c0] : !mla.view<2, f8E4M3FN>[!rows, i32] -> !wide
  %factors = mla.load %scales[%row, %c0] : !mla.view<2, "scale">[!rows, i32] -> tensor<64x2xf32>
  %k = mla.dequantize %stored, %factors : !wide, tensor<64x2xf32>
  %no_s = mla.splat %zero : !s
  %no_o = mla.splat %zero : !wide
  %s = mla.dot %q, transposed %k, %no_s : !wide, !wide -> !s
  %o = mla.dot %s, %k, %no_o : !s, !wide -> !wide
  mla.store %o, %y[%row, %c0] : !wide -> !mla.view<2, f32>[!rows, i32]
  return
}
}

// DEFINE: %{params} = warp_specialize=1
// DEFINE: %{tabulate} = mla-opt %s --mla-specialize='target=sm_90 params=%{params}' \
// DEFINE:   --mla-expand-arguments --mla-decompose --mla-select-instructions --cse \
// DEFINE:   --mla-tabulate-scales

// One load fills a table for each way of reading it.

// RUN: %{tabulate} | FileCheck %s --implicit-check-not=mla.block.alloc
// CHECK:         mla.load {{.*}} -> tensor<64x2xf8E8M0FNU>
// CHECK-COUNT-2: mla.block.alloc {{.*}}64x2xbf16
// CHECK:         %[[FOR_K:.*]] = mla.block.load
// CHECK:         %[[K:.*]] = mla.block.widen %{{.*}}, %[[FOR_K]] :
// CHECK:         mla.block.dot "group" %{{.*}}, %[[K]]
// CHECK:         %[[FOR_V:.*]] = mla.block.load
// CHECK:         %[[V:.*]] = mla.block.widen %{{.*}}, %[[FOR_V]] :
// CHECK:         mla.block.dot "group" %{{.*}}, %[[V]]

// An e4m3 has room for all that fp4's moved bits lack, so widening owes nothing.

// REDEFINE: %{params} = warp_specialize=1,scale=f8E4M3FN
// RUN: %{tabulate} | FileCheck %s --check-prefix=SHIFT
// SHIFT-COUNT-2: mla.block.widen {{.*}}shift = 126

// Neither an lhs of two terms nor mma.sync gets a table.

// REDEFINE: %{params} = warp_specialize=1,lhs=f16
// RUN: %{tabulate} | FileCheck %s --check-prefix=NONE
// REDEFINE: %{params} = warp_specialize=0
// RUN: %{tabulate} | FileCheck %s --check-prefix=NONE
// NONE-NOT: mla.block.alloc

!rows = tensor<64xi32>
!wide = tensor<64x128xf32>
!s = tensor<64x64xf32>

module attributes {mla.params = {scale = f8E8M0FNU, lhs = bf16}} {
func.func @both(%x: !mla.view<2, "lhs">, %codes: !mla.view<2, f4E2M1FN>,
                %scales: !mla.view<2, "scale"> {mla.align = 1}, %y: !mla.view<2, f32>) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %row = mla.range %c0 : !rows
  %q = mla.load %x[%row, %c0] : !mla.view<2, "lhs">[!rows, i32] -> !wide
  %stored = mla.load %codes[%row, %c0] : !mla.view<2, f4E2M1FN>[!rows, i32] -> !wide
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

// RUN: mla-opt %s --mla-specialize='target=sm_90 params=warp_specialize=1' --mla-decompose --mla-select-instructions \
// RUN:   --mla-stage-operands --mla-partition-warps | FileCheck %s
// RUN: mla-opt %s --mla-pipeline='target=sm_90 params=warp_specialize=1' | FileCheck %s --check-prefix=LOWERED

// The scores load each sequence's Q. The loads come to that sequence first, and ask for it.
// CHECK: mla.block.partition "scores"
// CHECK-NOT: mla.block.prefetch
// CHECK: mla.block.partition "loads"
// CHECK: scf.for %[[SEQ:.*]] =
// CHECK: %[[LATER:.*]] = arith.cmpi ne, %[[SEQ]], %c0
// CHECK-NEXT: scf.if %[[LATER]]
// CHECK-NEXT: mla.block.prefetch %{{.*}}[%[[SEQ]], {{.*}}] as tensor<64x64xbf16>
// CHECK: scf.for

// 128 threads take 64 bytes each.
// LOWERED: llvm.nvvm.prefetch.global.L2
// LOWERED-NOT: llvm.nvvm.prefetch.global.L2

!tile = tensor<64x64xf32>

module attributes {mla.params = {warps = 4 : i32}} {
func.func @batch(%queries: !mla.ptr, %cache: !mla.ptr, %out: !mla.ptr, %batch: i32, %length: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %row = arith.constant 256 : i32
  %matrix = arith.constant 16384 : i32
  %zero = arith.constant 0.0 : f32
  %q_view = mla.view %queries[%batch, %c64, %c64] strides [%matrix, %row] : !mla.view<3, bf16>
  %kv_view = mla.view %cache[%length, %c64] strides [%row] : !mla.view<2, bf16>
  %out_view = mla.view %out[%batch, %c64, %c64] strides [%matrix, %row] : !mla.view<3, f32>
  %rows = mla.range %c0 : tensor<64xi32>
  %zeros = mla.splat %zero : !tile
  scf.for %seq = %c0 to %batch step %c1 : i32 {
    %q = mla.load %q_view[%seq, %rows, %c0] : !mla.view<3, bf16>[i32, tensor<64xi32>, i32] -> !tile
    %sum = scf.for %at = %c0 to %length step %c64 iter_args(%acc = %zeros) -> !tile : i32 {
      %tokens = mla.range %at : tensor<64xi32>
      %k = mla.load %kv_view[%tokens, %c0] : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !tile
      %s = mla.dot %q, transposed %k, %zeros : !tile, !tile -> !tile
      %new_acc = mla.dot %s, %k, %acc : !tile, !tile -> !tile
      scf.yield %new_acc : !tile
    }
    mla.store %sum, %out_view[%seq, %rows, %c0] : !tile -> !mla.view<3, f32>[i32, tensor<64xi32>, i32]
  }
  return
}
}

// RUN: mla-opt %s --mla-specialize --mla-normalize | FileCheck %s --implicit-check-not=mla.transpose
// RUN: mla-opt %s --mla-specialize --mla-normalize --remarks-filter=mla 2>&1 >/dev/null | FileCheck %s --check-prefix=REMARK

// The position is the counter, the factor is on the scores, and the second dot adds to the sums.
// CHECK: %[[Q:.*]] = mla.load
// CHECK: scf.for %[[AT:[a-z0-9]+]] = {{.*}} iter_args(%[[SUM:[a-z0-9]+]] = %{{[a-z0-9_]+}}) ->
// CHECK-NEXT: %[[TOKENS:.*]] = mla.range %[[AT]]
// CHECK-NEXT: %[[K:.*]] = mla.load %{{.*}}[%[[TOKENS]],
// CHECK-NEXT: %[[DOTS:.*]] = mla.dot %[[Q]], transposed %[[K]],
// CHECK: %[[SCORES:.*]] = arith.mulf %[[DOTS]],
// CHECK-NEXT: %[[NEXT:.*]] = mla.dot %[[SCORES]], %[[K]], %[[SUM]]
// CHECK-NEXT: scf.yield %[[NEXT]] :

// REMARK: normalize.mlir:[[@LINE+23]]:{{.*}}this position follows the loop's counter
// REMARK: normalize.mlir:[[@LINE+12]]:{{.*}}this factor goes on the dot's result

!tile = tensor<16x16xf32>
!matrix = !mla.view<2, bf16>

func.func @spelled_apart(%q: !matrix, %k: !matrix, %out: !matrix, %n: i32, %scale: f32) {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %zeros = arith.constant dense<0.0> : !tile
  %rows = mla.range %c0 : tensor<16xi32>
  %loaded = mla.load %q[%rows, %c0] : !matrix[tensor<16xi32>, i32] -> !tile
  %scales = mla.splat %scale : !tile
  %scaled = arith.mulf %scales, %loaded : !tile
  %total, %end = scf.for %i = %c0 to %n step %c16 iter_args(%sum = %zeros, %at = %c0) -> (!tile, i32) : i32 {
    %tokens = mla.range %at : tensor<16xi32>
    %keys = mla.load %k[%tokens, %c0] : !matrix[tensor<16xi32>, i32] -> !tile
    %turned = mla.transpose %keys : !tile to !tile
    %scores = mla.dot %scaled, %turned, %zeros : !tile, !tile -> !tile
    %fresh = mla.dot %scores, %keys, %zeros : !tile, !tile -> !tile
    %next = arith.addf %fresh, %sum : !tile

    // The next tile's place.
    %later = arith.addi %at, %c16 : i32
    scf.yield %next, %later : !tile, i32
  }
  mla.store %total, %out[%rows, %c0] : !tile -> !matrix[tensor<16xi32>, i32]
  return
}

// RUN: mla-opt %s --mla-decompose --cse | FileCheck %s --implicit-check-not=dense
// RUN: echo 'module {}' | not mla-opt --mla-decompose 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: the module has no 'mla.target'; run mla-specialize first

!row = tensor<4xf32>
!scores = tensor<4x8xf32>
!acc = tensor<4x16xf32>

module attributes {mla.target = "cpu"} {

// CHECK-LABEL: @conversions
// CHECK-NEXT: %[[CODES:.*]] = mla.load {{.*}} -> tensor<4xf8E4M3FN>
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[CODES]] : tensor<4xf8E4M3FN> to tensor<4xf32>
// CHECK-NEXT: %[[ROUNDED:.*]] = arith.truncf %[[WIDE]] : tensor<4xf32> to tensor<4xbf16>
// CHECK-NEXT: mla.store %[[ROUNDED]]
func.func @conversions(%from: !mla.view<1, f8E4M3FN>, %to: !mla.view<1, bf16>, %at: i32) {
  %x = mla.load %from[%at] : !mla.view<1, f8E4M3FN>[i32] -> !row
  mla.store %x, %to[%at] : !row -> !mla.view<1, bf16>[i32]
  return
}

// CHECK-LABEL: @functions
// CHECK: arith.constant 1.44269{{.*}} : f32
// CHECK: math.exp2
// CHECK: math.log2
// CHECK: arith.constant 0.693147{{.*}} : f32
// CHECK: math.fma
// CHECK: %[[TANH:.*]] = arith.divf {{.*}} fastmath<afn>
// CHECK: return %[[TANH]]
func.func @functions(%x: !row) -> !row {
  %exp = math.exp %x : !row
  %log = math.log %exp : !row
  %tanh = math.tanh %log : !row
  return %tanh : !row
}

// CHECK-LABEL: @integers
// CHECK: %[[QUOTIENT:.*]] = arith.divui
// CHECK: %[[FLAGS:.*]] = mla.splat %arg2 : tensor<4xi1>
// CHECK: arith.select %[[FLAGS]]
func.func @integers(%x: tensor<4xi32>, %y: tensor<4xi32>, %flag: i1) -> tensor<4xi32> {
  %quotient = arith.ceildivui %x, %y : tensor<4xi32>
  %chosen = arith.select %flag, %quotient, %x : tensor<4xi32>
  return %chosen : tensor<4xi32>
}

// Unless a score outgrows its level, nothing is rescaled.
// CHECK-LABEL: @softmax
// CHECK: %[[SHIFTED:.*]] = arith.subf %arg0
// CHECK: arith.constant 6.0
// CHECK: %[[GROW:.*]] = mla.reduce any
// CHECK: %[[STATE:.*]]:4 = scf.if %[[GROW]]
// CHECK:   mla.reduce max %arg0 along 1
// CHECK:   arith.mulf %arg2
// CHECK:   arith.mulf %arg3
// CHECK: } else {
// CHECK-NEXT: scf.yield %arg1, %arg2, %arg3, %[[SHIFTED]]
// CHECK: %[[WEIGHTS:.*]] = math.exp2 %[[STATE]]#3
// CHECK: %[[SUMS:.*]] = arith.addf %[[STATE]]#1, %[[WEIGHTS]]
// CHECK: return %[[WEIGHTS]], %[[STATE]]#0, %[[SUMS]], %[[STATE]]#2
func.func @softmax(%scores: !scores, %level: !row, %sums: !scores, %acc: !acc) -> (!scores, !row, !scores, !acc) {
  %r:4 = mla.online_softmax %scores, %level, %sums, %acc : !scores, !row, !acc
  return %r#0, %r#1, %r#2, %r#3 : !scores, !row, !scores, !acc
}

// A part is dropped by a select, since 0 times NaN would be NaN.
// CHECK-LABEL: @merge
// CHECK: mla.reduce max %arg1
// CHECK: %[[KEPT:.*]] = arith.select %{{.*}}, %{{.*}}, %arg0
// CHECK: %[[WEIGHED:.*]] = arith.mulf %[[KEPT]]
// CHECK: mla.reduce add %[[WEIGHED]] along 0
// CHECK: arith.select %{{.*}}, %{{.*}}, %arg2
func.func @merge(%parts: !scores, %part_lse: !row, %row: tensor<8xf32>, %lse: f32) -> (tensor<8xf32>, f32) {
  %r:2 = mla.split_reduce %parts, %part_lse into %row, %lse : !scores, !row, tensor<8xf32>
  return %r#0, %r#1 : tensor<8xf32>, f32
}

}

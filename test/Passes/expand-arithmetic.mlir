// RUN: mla-opt %s --mla-expand-arithmetic | FileCheck %s --implicit-check-not=math.

// CHECK-LABEL: @functions
// CHECK: llvm.intr.fmuladd({{.*}}) : (vector<8xf32>,
// CHECK: llvm.intr.fmuladd({{.*}}) : (f32,
func.func @functions(%x: vector<8xf32>, %y: f32) -> (vector<8xf32>, f32) {
  %exp = math.exp2 %x : vector<8xf32>
  %log = math.log2 %y : f32
  return %exp, %log : vector<8xf32>, f32
}

// CHECK-LABEL: @division
// CHECK: arith.constant -9223372036854775808 : i64
// CHECK: %[[SAFE:.*]] = arith.select
// CHECK: %[[REST:.*]] = arith.remsi %{{.*}}, %[[SAFE]]
// CHECK-NEXT: %[[THREE:.*]] = arith.constant 3
// CHECK-NEXT: arith.divsi %[[REST]], %[[THREE]]
func.func @division(%x: i64, %y: i64) -> i64 {
  %rest = arith.remsi %x, %y : i64
  %c3 = arith.constant 3 : i64
  %third = arith.divsi %rest, %c3 : i64
  return %third : i64
}

// Every tile op survives printing and parsing, in both forms.
// RUN: mla-opt %s | mla-opt | FileCheck %s
// RUN: mla-opt %s --mlir-print-op-generic | mla-opt | FileCheck %s

// CHECK-LABEL: @scalars
func.func @scalars() {
  // CHECK: mla.param "heads" : i32
  %heads = mla.param "heads" : i32
  // CHECK: mla.program_id 2
  %z = mla.program_id 2
  // CHECK: mla.await_previous
  mla.await_previous
  return
}

// CHECK-LABEL: @arrive
func.func @arrive(%counters: !mla.view<1, i32>, %i: i32, %count: i32) -> i1 {
  // CHECK: mla.arrive %arg0[%arg1] of %arg2 : !mla.view<1, i32>
  %last = mla.arrive %counters[%i] of %count : !mla.view<1, i32>
  return %last : i1
}

// CHECK-LABEL: @makers
func.func @makers(%n: i32) {
  // CHECK: %[[RANGE:.*]] = mla.range %arg0 : tensor<?xi32, ["rows"]>
  %range = mla.range %n : tensor<?xi32, ["rows"]>
  // CHECK: mla.splat %arg0 : tensor<4x8xi32>
  %splat = mla.splat %n : tensor<4x8xi32>
  // CHECK: mla.broadcast %[[RANGE]] along 0 : tensor<?xi32, ["rows"]> to tensor<?x?xi32, ["a", "rows"]>
  %wide = mla.broadcast %range along 0 : tensor<?xi32, ["rows"]> to tensor<?x?xi32, ["a", "rows"]>
  return
}

// CHECK-LABEL: @memory
func.func @memory(%base: !mla.ptr, %n: i32, %rows: tensor<4xi32>) {
  // CHECK: %[[LINE:.*]] = mla.view %arg0[%arg1] : !mla.view<1, i64>
  %line = mla.view %base[%n] : !mla.view<1, i64>
  // CHECK: %[[TABLE:.*]] = mla.view %arg0[%arg1, %arg1] strides[%arg1] align 2 : !mla.view<2, "type">
  %table = mla.view %base[%n, %n] strides [%n] align 2 : !mla.view<2, "type">
  // CHECK: mla.load %[[LINE]][%arg1] : !mla.view<1, i64>[i32] -> i64
  %one = mla.load %line[%n] : !mla.view<1, i64>[i32] -> i64
  // CHECK: %[[TILE:.*]] = mla.load %[[TABLE]][%arg2, %arg1] : !mla.view<2, "type">[tensor<4xi32>, i32] -> tensor<4x8xf32>
  %tile = mla.load %table[%rows, %n] : !mla.view<2, "type">[tensor<4xi32>, i32] -> tensor<4x8xf32>
  // CHECK: mla.store %[[TILE]], %[[TABLE]][%arg2, %arg1] : tensor<4x8xf32> -> !mla.view<2, "type">[tensor<4xi32>, i32]
  mla.store %tile, %table[%rows, %n] : tensor<4x8xf32> -> !mla.view<2, "type">[tensor<4xi32>, i32]
  return
}

// CHECK-LABEL: @compute
func.func @compute(%a: tensor<4x8xf32>, %c: tensor<4x4xf32>, %level: tensor<4xf32>, %row: tensor<8xf32>) {
  // CHECK: mla.dequantize %arg0, %arg1 : tensor<4x8xf32>, tensor<4x4xf32>
  %scaled = mla.dequantize %a, %c : tensor<4x8xf32>, tensor<4x4xf32>
  // CHECK: mla.dot %arg0, transposed %arg0, %arg1 : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x4xf32>
  %s = mla.dot %a, transposed %a, %c : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x4xf32>
  // CHECK: mla.dot %arg1, %arg0, %arg0 {ignore_rhs_nan, lhs_below_exp2 = 6 : i64}
  %o = mla.dot %c, %a, %a {lhs_below_exp2 = 6, ignore_rhs_nan} : tensor<4x4xf32>, tensor<4x8xf32> -> tensor<4x8xf32>
  // CHECK: mla.reduce max %arg0 along 1 : tensor<4x8xf32> -> tensor<4xf32>
  %top = mla.reduce max %a along 1 : tensor<4x8xf32> -> tensor<4xf32>
  // CHECK: %[[SUM:.*]] = mla.reduce add %arg0 : tensor<4x8xf32> -> f32
  %sum = mla.reduce add %a : tensor<4x8xf32> -> f32
  // CHECK: mla.online_softmax %arg1, %arg2, %arg1, %arg0 : tensor<4x4xf32>, tensor<4xf32>, tensor<4x8xf32>
  %step:4 = mla.online_softmax %c, %level, %c, %a : tensor<4x4xf32>, tensor<4xf32>, tensor<4x8xf32>
  // CHECK: mla.split_reduce %arg0, %arg2 into %arg3, %[[SUM]] : tensor<4x8xf32>, tensor<4xf32>, tensor<8xf32>
  %merged:2 = mla.split_reduce %a, %level into %row, %sum : tensor<4x8xf32>, tensor<4xf32>, tensor<8xf32>
  return
}

#three = #mla.layout<[1, 2, 4], [], []>
#two = #mla.layout<[1, 2], [], []>

// CHECK-LABEL: @with_layouts
func.func @with_layouts(%partial: tensor<2x2x2xf32, #three>) {
  // CHECK: mla.reduce add %arg0 along 0 : tensor<2x2x2xf32, {{.*}}> -> tensor<2x2xf32, {{.*}}>
  %sum = mla.reduce add %partial along 0 : tensor<2x2x2xf32, #three> -> tensor<2x2xf32, #two>
  return
}

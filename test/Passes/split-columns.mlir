// RUN: mla-opt %s --split-input-file --mla-specialize --mla-expand-arguments --mla-decompose \
// RUN:   --mla-split-columns --cse | FileCheck %s --implicit-check-not='{{mla.slice|mla.concat|x96x}}'

// A piece keeps what alignment is left at its first column.

// CHECK-LABEL: @copy
// CHECK:      %[[NARROWER:.*]] = mla.view {{.*}} align 8
// CHECK:      mla.load %{{.*}}, %c0_i32] {{.*}} -> tensor<4x8xf32>
// CHECK:      mla.load %{{.*}}, %c8_i32] {{.*}} -> tensor<4x2xf32>
// CHECK:      mla.load %[[NARROWER]][%{{.*}}, %c10_i32] {{.*}} -> tensor<4x1xf32>
// CHECK-COUNT-3: mla.store
func.func @copy(%x: !mla.view<2, f32>, %y: !mla.view<2, f32>) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %c0 : tensor<4xi32>
  %tile = mla.load %x[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x11xf32>
  mla.store %tile, %y[%rows, %c0] : tensor<4x11xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

// -----

// Cuts pass through a loop, and a reduction joins those of the pieces.

// CHECK-LABEL: @loop
// CHECK:      %[[TILE:.*]]:2 = scf.for {{.*}} -> (tensor<4x64xf32>, tensor<4x32xf32>)
// CHECK:      %[[LEFT:.*]] = mla.reduce max %[[TILE]]#0
// CHECK-NEXT: %[[RIGHT:.*]] = mla.reduce max %[[TILE]]#1
// CHECK-NEXT: arith.maxnumf %[[LEFT]], %[[RIGHT]]
!tile = tensor<4x96xf32>
func.func @loop(%out: !mla.view<1, f32>, %n: i32, %start: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %first = mla.splat %start : !tile
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%x = %first) -> !tile : i32 {
    %square = arith.mulf %x, %x : !tile
    scf.yield %square : !tile
  }
  %tops = mla.reduce max %last along 1 : !tile -> tensor<4xf32>
  mla.store %tops, %out[%c0] : tensor<4xf32> -> !mla.view<1, f32>[i32]
  return
}

// -----

// The slice cuts K, and so Q. The first dot is a chain, widest piece first, and the second one dot for
// each piece.

// CHECK-LABEL: @attend
// CHECK:      %[[S0:.*]] = mla.dot %{{.*}}, transposed %[[K1:[0-9]+]], %{{.*}} : tensor<16x64xf32>,
// CHECK-NEXT: %[[S1:.*]] = mla.dot %{{.*}}, transposed %{{.*}}, %[[S0]] : tensor<16x32xf32>,
// CHECK-NEXT: %[[S2:.*]] = mla.dot %{{.*}}, transposed %[[K2:.*]], %[[S1]] : tensor<16x32xf32>,
// CHECK:      mla.dot %[[S2]], %[[K1]], {{.*}} -> tensor<16x64xf32>
// CHECK-NEXT: mla.dot %[[S2]], %[[K2]], {{.*}} -> tensor<16x32xf32>
!view = !mla.view<2, f32>
!wide = tensor<16x128xf32>
!part = tensor<16x96xf32>
!scores = tensor<16x16xf32>
func.func @attend(%queries: !view, %keys: !view, %out: !view) {
  %c0 = arith.constant 0 : i32
  %c32 = arith.constant 32 : i32
  %no_scores = arith.constant dense<0.0> : !scores
  %zeros = arith.constant dense<0.0> : !part
  %rows = mla.range %c0 : tensor<16xi32>
  %q = mla.load %queries[%rows, %c0] : !view[tensor<16xi32>, i32] -> !wide
  %k = mla.load %keys[%rows, %c0] : !view[tensor<16xi32>, i32] -> !wide
  %v = mla.slice %k[%c32] : !wide to !part
  %s = mla.dot %q, transposed %k, %no_scores : !wide, !wide -> !scores
  %o = mla.dot %s, %v, %zeros : !scores, !part -> !part
  mla.store %o, %out[%rows, %c0] : !part -> !view[tensor<16xi32>, i32]
  return
}

// -----

// Tiles that only share a splat are not cut alike.

// CHECK-LABEL: @shared_splat
// CHECK-COUNT-2: arith.addf {{.*}} : tensor<4x32xf32>
// CHECK:         arith.mulf {{.*}} : tensor<4x64xf32>
!view = !mla.view<2, f32>
!tile = tensor<4x64xf32>
!half = tensor<4x32xf32>
func.func @shared_splat(%x: !view, %y: !view, %number: f32) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %c0 : tensor<4xi32>
  %shared = mla.splat %number : !tile
  %half = mla.load %x[%rows, %c0] : !view[tensor<4xi32>, i32] -> !half
  %whole = mla.load %y[%rows, %c0] : !view[tensor<4xi32>, i32] -> !tile
  %other = arith.negf %half : !half
  %halves = mla.concat %half, %other : !half, !half to !tile
  %sum = arith.addf %halves, %shared : !tile
  %product = arith.mulf %whole, %shared : !tile
  mla.store %sum, %x[%rows, %c0] : !tile -> !view[tensor<4xi32>, i32]
  mla.store %product, %y[%rows, %c0] : !tile -> !view[tensor<4xi32>, i32]
  return
}

// -----

// Each piece keeps the scales of its own blocks, and a concatenation only picks pieces.

// CHECK-LABEL: @scaled
// CHECK:      %[[A:.*]] = mla.dequantize {{.*}} {order = array<i32: 0, 1>} : tensor<4x64xf32>
// CHECK-NEXT: %[[B:.*]] = mla.dequantize {{.*}} {order = array<i32: 2>} : tensor<4x32xf32>
// CHECK-NEXT: mla.store %[[SCALES:.*]], %{{.*}}, %c0_i32] : tensor<4x4xf32>
// CHECK:      mla.store %[[A]], %{{.*}}, %c4_i32]
// CHECK:      mla.store %[[B]], %{{.*}}, %c68_i32]
!view = !mla.view<2, f32>
func.func @scaled(%x: !view, %y: !view) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %c0 : tensor<4xi32>
  %codes = mla.load %x[%rows, %c0] : !view[tensor<4xi32>, i32] -> tensor<4x96xf32>
  %scales = mla.load %y[%rows, %c0] : !view[tensor<4xi32>, i32] -> tensor<4x4xf32>
  %values = mla.dequantize %codes, %scales {order = array<i32: 0, 1, 2>}
      : tensor<4x96xf32>, tensor<4x4xf32>
  %both = mla.concat %scales, %values : tensor<4x4xf32>, tensor<4x96xf32> to tensor<4x100xf32>
  mla.store %both, %y[%rows, %c0] : tensor<4x100xf32> -> !view[tensor<4xi32>, i32]
  return
}

// RUN: mla-opt %s --mla-specialize=target=sm_90 --mla-decompose --mla-assign-layouts | FileCheck %s

// A gather that is only broadcast goes to the lanes that hold each row of the tile.
// CHECK: mla.load {{.*}}[tensor<32xi32, [[ROWS:#mla.layout<[^>]*>]]>, i32] -> tensor<32x128xf32, [[TILE:#mla.layout<[^>]*>]]>
// CHECK-NOT: convert_layout
// CHECK: %[[SCALES:.*]] = mla.load {{.*}} -> tensor<32xf32, [[ROWS]]>
// CHECK-NEXT: mla.broadcast %[[SCALES]] {{.*}} to tensor<32x128xf32, [[TILE]]>

!tile = tensor<32x128xf32>
func.func @scale_rows(%x: !mla.ptr, %s: !mla.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %matrix = mla.view %x[%n, %n] strides [%n] : !mla.view<2, f32>
  %vector = mla.view %s[%n] : !mla.view<1, f32>
  %rows = mla.range %c0 : tensor<32xi32>
  %tile = mla.load %matrix[%rows, %c0] : !mla.view<2, f32>[tensor<32xi32>, i32] -> !tile
  %scales = mla.load %vector[%rows] : !mla.view<1, f32>[tensor<32xi32>] -> tensor<32xf32>
  %spread = mla.broadcast %scales along 1 : tensor<32xf32> to !tile
  %scaled = arith.mulf %tile, %spread : !tile
  mla.store %scaled, %matrix[%rows, %c0] : !tile -> !mla.view<2, f32>[tensor<32xi32>, i32]
  return
}

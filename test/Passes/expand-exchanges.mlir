// RUN: mla-opt %s --mla-expand-exchanges | FileCheck %s

// Each of two warps has a row.
!rows = tensor<2x64xf32, #mla.layout<[1], [2, 4, 8, 16, 32], [64]>>
!shuffled = tensor<2x64xf32, #mla.layout<[32], [1, 2, 4, 8, 16], [64]>>
!halves = tensor<2x64xf32, #mla.layout<[64], [1, 2, 4, 8, 16], [32]>>
!maxima = tensor<2xf32, #mla.layout<[], [0, 0, 0, 0, 0], [1]>>

module attributes {mla.target = "sm_90", mla.params = {warps = 2 : i32}} {
  // CHECK-LABEL: @within_warps
  // CHECK-NEXT: mla.block.convert_layout %arg0
  // CHECK-NEXT: mla.reduce max %arg0
  // CHECK-NEXT: return
  func.func @within_warps(%x: !rows) {
    %y = mla.block.convert_layout %x : !rows to !shuffled
    %z = mla.reduce max %x along 1 : !rows -> !maxima
    return
  }

  // CHECK-LABEL: @conversion
  // CHECK: %[[BUFFER:.*]] = mla.block.alloc : !mla.shared<1, tensor<2x64xf32>>
  // CHECK: mla.block.store %arg0, %[[BUFFER]]
  // CHECK: mla.block.load %[[BUFFER]]{{.*}} -> tensor<2x64xf32, #mla.layout<[64],
  func.func @conversion(%x: !rows) {
    %y = mla.block.convert_layout %x : !rows to !halves
    return
  }

  // CHECK-LABEL: @two_together_and_one_after
  // CHECK: mla.block.store
  // CHECK-NOT: mla.block.load
  // CHECK: mla.block.store
  // CHECK: mla.block.load
  // CHECK: mla.block.load
  // CHECK: mla.block.store
  func.func @two_together_and_one_after(%x: !rows) {
    %sum = mla.reduce add %x : !rows -> f32
    %top = mla.reduce max %x : !rows -> f32
    %tops = mla.splat %top : !rows
    %below = arith.subf %x, %tops : !rows
    %rest = mla.reduce add %below : !rows -> f32
    return
  }

  // CHECK-LABEL: @reduction
  // CHECK: %[[OWN:.*]] = mla.block.reduce_in_warp add %arg0 {{.*}} -> tensor<2xf32
  // CHECK: mla.block.store %[[OWN]]
  // CHECK: %[[ALL:.*]] = mla.block.load
  // CHECK: mla.reduce add %[[ALL]]
  func.func @reduction(%x: !rows) {
    %sum = mla.reduce add %x : !rows -> f32
    return
  }
}

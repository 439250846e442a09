// RUN: mla-opt %s --split-input-file | mla-opt --split-input-file | FileCheck %s
// RUN: mla-opt %s --split-input-file --mlir-print-op-generic | mla-opt --split-input-file | FileCheck %s

#rows = #mla.layout<[1, 32], [2, 4, 8, 16, 0], [64]>
#columns = #mla.layout<[32, 64], [1, 2, 4, 8, 16], [0]>
!ring = !mla.shared<3, tensor<4x32xf32, #mla.layout<[1, 2, 4, 8, 16, 36, 72], [], []>>>

// CHECK-LABEL: @layouts
func.func @layouts(%x: tensor<4x32xf32, #rows>, %slot: i32) {
  // CHECK: mla.block.convert_layout %arg0 : tensor<4x32xf32, #mla.layout<[1, 32], [2, 4, 8, 16, 0], [64]>> to tensor<4x32xf32, #mla.layout<[32, 64], [1, 2, 4, 8, 16], [0]>>
  %y = mla.block.convert_layout %x : tensor<4x32xf32, #rows> to tensor<4x32xf32, #columns>
  // CHECK: mla.block.reduce_in_warp max %arg0 along 1 : {{.*}} -> tensor<1x4xf32
  %rows = mla.block.reduce_in_warp max %x along 1 : tensor<4x32xf32, #rows> -> tensor<1x4xf32, #mla.layout<[1], [0, 0, 0, 0, 0], [2]>>
  // CHECK: mla.block.reduce_in_warp add %arg0 : {{.*}} -> tensor<2xf32
  %all = mla.block.reduce_in_warp add %x : tensor<4x32xf32, #rows> -> tensor<2xf32, #mla.layout<[], [0, 0, 0, 0, 0], [1]>>
  // CHECK: %[[RING:.*]] = mla.block.alloc at 1024 : !mla.shared<3, tensor<4x32xf32, #mla.layout<[1, 2, 4, 8, 16, 36, 72], [], []>>>
  %ring = mla.block.alloc at 1024 : !ring
  // CHECK: mla.block.store %arg0, %[[RING]][%arg1] :
  mla.block.store %x, %ring[%slot] : tensor<4x32xf32, #rows> -> !ring
  // CHECK: mla.block.barrier{{$}}
  mla.block.barrier
  // CHECK: mla.block.load %[[RING]][%arg1] :
  %z = mla.block.load %ring[%slot] : !ring -> tensor<4x32xf32, #columns>
  return
}

// -----

!tile = !mla.shared<2, tensor<64x32xbf16>>

// CHECK-LABEL: @copies
func.func @copies(%view: !mla.view<2, bf16>, %rows: tensor<64xi32>, %at: i32, %more: i1, %acc: tensor<64x64xf32>) {
  // CHECK: %[[TILE:.*]] = mla.block.alloc : !mla.shared<2, tensor<64x32xbf16>>
  %tile = mla.block.alloc : !tile
  // CHECK: mla.block.copy %arg0[%arg1, %arg2] into %[[TILE]][%arg2] {bytes = 4 : i32}
  mla.block.copy %view[%rows, %at] into %tile[%at] {bytes = 4 : i32} : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !tile
  // CHECK: mla.block.copy {{.*}} if %arg3 {bytes = 16 : i32}
  mla.block.copy %view[%rows, %at] into %tile[%at] if %more {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !tile
  // CHECK: mla.block.commit
  mla.block.commit
  // CHECK: mla.block.wait {copies = 2 : i32, groups = 1 : i32} %[[TILE]] :
  mla.block.wait {copies = 2 : i32, groups = 1 : i32} %tile : !tile
  // CHECK: mla.block.wait {copies = 0 : i32, groups = 0 : i32}{{$}}
  mla.block.wait {copies = 0 : i32, groups = 0 : i32}
  // CHECK: mla.block.barrier {for_groups}
  mla.block.barrier {for_groups}
  // CHECK: mla.block.group_dot %[[TILE]][%arg2], %[[TILE]][%arg2], %arg4 {groups = array<i32: 1, 2>, transposed}
  %sum = mla.block.group_dot %tile[%at], %tile[%at], %acc {groups = array<i32: 1, 2>, transposed} : !tile, !tile -> tensor<64x64xf32>
  return
}

!signals = !mla.shared<2, tensor<1xi64>>

// CHECK-LABEL: @bulk
func.func @bulk(%base: !mla.ptr, %at: i32, %rows: tensor<64xi32>, %is_run: i1, %flags: tensor<64xi1>) {
  %c0 = arith.constant 0 : i32
  %c32 = arith.constant 32 : i32
  %view = mla.view %base[%at, %c32] strides [%at] : !mla.view<2, bf16>
  %tile = mla.block.alloc : !tile
  %signals = mla.block.alloc : !signals
  // CHECK: mla.block.copy {{.*}} run[%arg1, %{{.*}}] if %arg3 {along = 0 : i32, bytes = 16 : i32}
  mla.block.copy %view[%rows, %c0] into %tile[%at] run [%at, %c0] if %is_run {along = 0 : i32, bytes = 16 : i32}
      : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !tile
  // CHECK: mla.block.commit_to %[[SIGNALS:.*]][%arg1]
  mla.block.commit_to %signals[%at] : !signals
  // CHECK: mla.block.bulk_copy {{.*}} along 0 into {{.*}}, %[[SIGNALS]]
  mla.block.bulk_copy %view[%at, %c0] along 0 into %tile[%at], %signals : !mla.view<2, bf16> -> !tile, !signals
  // CHECK: mla.block.await %[[SIGNALS]][%arg1]
  mla.block.await %signals[%at] : !signals
  // CHECK: mla.block.barrier on %arg4 : tensor<64xi1> -> i1
  %any = mla.block.barrier on %flags : tensor<64xi1> -> i1
  return
}

// CHECK-LABEL: @arrival
func.func @arrival(%counters: !mla.view<1, i32>, %at: i32, %count: i32) {
  // CHECK: mla.block.barrier {for_global}
  mla.block.barrier {for_global}
  // CHECK: mla.block.arrive %arg0[%arg1] of %arg2 : !mla.view<1, i32> -> tensor<128xi1>
  %last = mla.block.arrive %counters[%at] of %count : !mla.view<1, i32> -> tensor<128xi1>
  return
}

// CHECK-LABEL: @dots
func.func @dots(%a: tensor<16x64xbf16>, %codes: tensor<32x64xf4E2M1FN>, %powers: tensor<32x2xf8E8M0FNU>,
                %scales: tensor<32x1xf32>, %acc: tensor<2x16x32xf32>) {
  // CHECK: %[[B:.*]] = mla.block.widen %arg1, %arg2 : (tensor<32x64xf4E2M1FN>, tensor<32x2xf8E8M0FNU>) -> tensor<32x64xbf16>
  %b = mla.block.widen %codes, %powers : (tensor<32x64xf4E2M1FN>, tensor<32x2xf8E8M0FNU>) -> tensor<32x64xbf16>
  // CHECK: mla.block.widen %arg1 {shift = 126 : i32}
  %small = mla.block.widen %codes {shift = 126 : i32} : (tensor<32x64xf4E2M1FN>) -> tensor<32x64xbf16>
  // CHECK: mla.block.dot "mma" %arg0, %[[B]], %arg4, %arg3 {swapped, transposed, warps = array<i32: 1, 2, 2>}
  %sum = mla.block.dot "mma" %a, %b, %acc, %scales {swapped, transposed, warps = array<i32: 1, 2, 2>}
      : (tensor<16x64xbf16>, tensor<32x64xbf16>, tensor<2x16x32xf32>, tensor<32x1xf32>) -> tensor<2x16x32xf32>
  return
}

// -----

// CHECK-LABEL: @lane
func.func @lane(%w: i32, %f: f32, %flag: i1, %shared: !llvm.ptr<3>, %global: !llvm.ptr<1>) {
  // CHECK: %[[THREAD:.*]] = mla.lane.thread_id
  %thread = mla.lane.thread_id
  // CHECK: mla.lane.uniform %arg0 : (i32) -> i32
  %same = mla.lane.uniform %w : (i32) -> i32
  // CHECK: mla.lane.shuffle %arg0, %[[THREAD]] : (i32, i32) -> i32
  %theirs = mla.lane.shuffle %w, %thread : (i32, i32) -> i32
  // CHECK: mla.lane.exchange %arg0 {distance = 16 : i32} : (i32) -> (i32, i32)
  %both:2 = mla.lane.exchange %w {distance = 16 : i32} : (i32) -> (i32, i32)
  // CHECK: mla.lane.vote %arg2 : (i1) -> i1
  %any = mla.lane.vote %flag : (i1) -> i1
  // CHECK: mla.lane.permute %arg0, %arg0 {selector = 291 : i32}
  %bytes = mla.lane.permute %w, %w {selector = 0x0123 : i32} : (i32, i32) -> i32
  // CHECK: mla.lane.convert_pair %arg0, %arg1 {instruction = "cvt", pair = 1 : i32} : (i32, f32) -> vector<2xbf16>
  %pair = mla.lane.convert_pair %w, %f {instruction = "cvt", pair = 1 : i32} : (i32, f32) -> vector<2xbf16>
  // CHECK: mla.lane.round_pair %arg1, %arg1, %arg0 {pair = 1 : i32}
  %word = mla.lane.round_pair %f, %f, %w {pair = 1 : i32} : (f32, f32, i32) -> i32
  // CHECK: mla.lane.mma "mma"[%arg0, %arg0] [%arg0] [%arg1, %arg1] {shift = 4 : i32} : f32, f32
  %sums:2 = mla.lane.mma "mma" [%w, %w] [%w] [%f, %f] {shift = 4 : i32} : f32, f32
  // CHECK: mla.lane.group_mma[%arg3], %arg3[] [%arg1] {lhs_offsets = array<i32: 0, 32>, {{.*}}, transposed}
  %sum = mla.lane.group_mma [%shared], %shared [] [%f] {
      lhs_offsets = array<i32: 0, 32>, lhs_tile = tensor<64x32xbf16>,
      rhs_offsets = array<i32: 0, 32>, rhs_tile = tensor<8x32xbf16>, transposed} : f32
  // CHECK: mla.lane.open_batch %arg0, %arg0 : i32, i32
  %ready:2 = mla.lane.open_batch %w, %w : i32, i32
  // CHECK: mla.lane.close_batch 1
  mla.lane.close_batch 1
  // CHECK: mla.lane.transpose %arg0 : (i32) -> i32
  %turned = mla.lane.transpose %w : (i32) -> i32
  // CHECK: mla.lane.select_bits %arg0, %arg0 {mask = 255 : i32}
  %mixed = mla.lane.select_bits %w, %w {mask = 255 : i32} : (i32, i32) -> i32
  // CHECK: mla.lane.matrix_load %arg3 {instruction = "read"} : (!llvm.ptr<3>) -> (i32, i32)
  %words:2 = mla.lane.matrix_load %shared {instruction = "read"} : (!llvm.ptr<3>) -> (i32, i32)
  // CHECK: mla.lane.await_reads
  mla.lane.await_reads
  // CHECK: mla.lane.copy %arg3, %arg4, %arg2 {bytes = 16 : i32, destination_offset = 1024 : i32, source_offset = 64 : i32}
  mla.lane.copy %shared, %global, %flag {bytes = 16 : i32, destination_offset = 1024 : i32, source_offset = 64 : i32}
      : (!llvm.ptr<3>, !llvm.ptr<1>, i1) -> ()
  return
}

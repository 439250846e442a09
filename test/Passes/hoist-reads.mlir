// RUN: mla-opt %s --mla-hoist-reads | FileCheck %s

!small = tensor<8x64xf32, #mla.layout<[64, 128, 256], [1, 2, 4, 8, 16, 32], []>>
!large = tensor<256x64xf32, #mla.layout<[64, 128, 256, 512, 1024, 2048, 4096, 8192], [1, 2, 4, 8, 16, 32], []>>
!few = !mla.shared<1, tensor<8x64xf32>>
!many = !mla.shared<1, tensor<256x64xf32>>

module attributes {mla.target = "gfx950", mla.params = {warps = 1 : i32}} {
  // Only %early is both readable before the last barrier and small enough to hold.
  // CHECK-LABEL: @reads
  // CHECK-DAG: %[[EARLY:.*]] = mla.block.alloc at 0
  // CHECK-DAG: %[[LATE:.*]] = mla.block.alloc at 2048
  // CHECK-DAG: %[[LARGE:.*]] = mla.block.alloc at 4096
  // CHECK: mla.block.barrier
  // CHECK-NEXT: mla.block.load %[[EARLY]]
  // CHECK-NEXT: mla.block.store %{{.*}}, %[[LATE]]
  // CHECK-NEXT: mla.block.barrier
  // CHECK-NEXT: mla.block.load %[[LATE]]
  // CHECK-NEXT: mla.block.load %[[LARGE]]
  func.func @reads(%x: !small, %slot: i32, %end: i32) {
    %early = mla.block.alloc at 0 : !few
    %late = mla.block.alloc at 2048 : !few
    %large = mla.block.alloc at 4096 : !many
    scf.for %i = %slot to %end step %end : i32 {
      mla.block.store %x, %early[%slot] : !small -> !few
      mla.block.barrier
      mla.block.store %x, %late[%slot] : !small -> !few
      mla.block.barrier
      %a = mla.block.load %late[%slot] : !few -> !small
      %b = mla.block.load %large[%slot] : !many -> !large
      %c = mla.block.load %early[%slot] : !few -> !small
    }
    return
  }
}

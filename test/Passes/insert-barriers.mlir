// RUN: mla-opt %s --mla-insert-barriers | FileCheck %s --implicit-check-not=mla.block.barrier

!tile = tensor<64x64xbf16>
!buffer = !mla.shared<1, !tile>

module attributes {mla.target = "sm_90"} {
  // CHECK-LABEL: @write_read_write
  // CHECK: mla.block.store
  // CHECK-NEXT: mla.block.barrier{{$}}
  // CHECK-COUNT-2: mla.block.load
  // CHECK-NEXT: mla.block.barrier{{$}}
  // CHECK-NEXT: mla.block.store
  func.func @write_read_write(%x: !tile, %slot: i32) {
    %a = mla.block.alloc at 0 : !buffer
    %overlapping = mla.block.alloc at 4096 : !buffer
    mla.block.store %x, %a[%slot] : !tile -> !buffer
    %y = mla.block.load %a[%slot] : !buffer -> !tile
    %z = mla.block.load %a[%slot] : !buffer -> !tile
    mla.block.store %x, %overlapping[%slot] : !tile -> !buffer
    return
  }

  // CHECK-LABEL: @apart
  func.func @apart(%x: !tile, %slot: i32) {
    %a = mla.block.alloc at 0 : !buffer
    %b = mla.block.alloc at 8192 : !buffer
    mla.block.store %x, %a[%slot] : !tile -> !buffer
    %y = mla.block.load %b[%slot] : !buffer -> !tile
    return
  }

  // The copy must not overtake the previous iteration's read.
  // CHECK-LABEL: @loop
  // CHECK: mla.block.barrier
  // CHECK-NEXT: mla.block.copy
  // CHECK: mla.block.wait
  // CHECK-NEXT: mla.block.barrier
  // CHECK-NEXT: mla.block.load
  func.func @loop(%view: !mla.view<2, bf16>, %rows: tensor<64xi32>, %slot: i32, %end: i32) {
    %a = mla.block.alloc at 0 : !buffer
    scf.for %i = %slot to %end step %end : i32 {
      mla.block.copy %view[%rows, %i] into %a[%slot] {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !buffer
      mla.block.commit
      mla.block.wait {copies = 0 : i32, groups = 0 : i32} %a : !buffer
      %x = mla.block.load %a[%slot] : !buffer -> !tile
    }
    return
  }

  // CHECK-LABEL: @branch
  // CHECK: mla.block.store
  // CHECK: mla.block.barrier {for_groups}
  // CHECK-NEXT: mla.block.group_dot
  func.func @branch(%x: !tile, %slot: i32, %taken: i1, %acc: tensor<64x64xf32>) {
    %a = mla.block.alloc at 0 : !buffer
    scf.if %taken {
      mla.block.store %x, %a[%slot] : !tile -> !buffer
    }
    %c = mla.block.group_dot %a[%slot], %a[%slot], %acc {groups = array<i32: 1, 1>} : !buffer, !buffer -> tensor<64x64xf32>
    return
  }
}

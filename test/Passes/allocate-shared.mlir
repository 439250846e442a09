// RUN: mla-opt %s --mla-allocate-shared --split-input-file --verify-diagnostics | FileCheck %s

!tile = tensor<32x32xf32>
!one = !mla.shared<1, !tile>
!ring = !mla.shared<3, !tile>

module attributes {mla.target = "gfx950"} {
  // CHECK-LABEL: @in_turn
  // CHECK-COUNT-2: mla.block.alloc at 0 :
  func.func @in_turn(%x: !tile, %slot: i32) {
    %a = mla.block.alloc : !one
    %b = mla.block.alloc : !one
    mla.block.store %x, %a[%slot] : !tile -> !one
    %y = mla.block.load %a[%slot] : !one -> !tile
    mla.block.store %y, %b[%slot] : !tile -> !one
    return
  }

  // CHECK-LABEL: @together
  // CHECK: mla.block.alloc at 12288 :
  // CHECK: mla.block.alloc at 0 :
  func.func @together(%x: !tile, %slot: i32) {
    %a = mla.block.alloc : !one
    %b = mla.block.alloc : !ring
    mla.block.store %x, %a[%slot] : !tile -> !one
    mla.block.store %x, %b[%slot] : !tile -> !ring
    %y = mla.block.load %a[%slot] : !one -> !tile
    return
  }

  // The next iteration reads %a again, so %b cannot take its place.
  // CHECK-LABEL: @through_a_loop
  // CHECK: mla.block.alloc at 0 :
  // CHECK: mla.block.alloc at 4096 :
  func.func @through_a_loop(%slot: i32, %end: i32, %step: i32) {
    %a = mla.block.alloc : !one
    scf.for %i = %slot to %end step %step : i32 {
      %x = mla.block.load %a[%slot] : !one -> !tile
      %b = mla.block.alloc : !one
      mla.block.store %x, %b[%slot] : !tile -> !one
    }
    return
  }
}

// -----

module attributes {mla.target = "gfx942"} {
  func.func @too_large() {
    // expected-error @+1 {{impossible schedule: the kernel needs 98304 bytes of shared memory, 98304 of them for this tile, and gfx942 has 65536}}
    %ring = mla.block.alloc : !mla.shared<3, tensor<32x512xbf16>>
    return
  }
}

// RUN: mla-opt %s --mla-overlap-dots | FileCheck %s

!tile = tensor<64x64xbf16>
!sums = tensor<64x64xf32>
!tiles = !mla.shared<3, !tile>
!three = !mla.shared<3, tensor<2xi64>>
!two = !mla.shared<2, tensor<2xi64>>

module attributes {mla.target = "sm_90"} {
  // One wait serves a chain, and comes only where its buffer is given up.
  // CHECK-LABEL: @chain
  // CHECK:      %[[FIRST:.*]] = mla.block.group_dot {{.*}} {async,
  // CHECK-NEXT: %[[SECOND:.*]] = mla.block.group_dot {{.*}}, %[[FIRST]] {async,
  // CHECK-NEXT: math.exp2
  // CHECK-NEXT: %[[DONE:.*]] = mla.block.await_dots %[[SECOND]]
  // CHECK-NEXT: mla.block.release
  // CHECK-NEXT: arith.addf %[[DONE]]
  func.func @chain(%acc: !sums, %other: !sums, %slot: i32) {
    %a = mla.block.alloc : !tiles
    %signals = mla.block.alloc : !three
    %first = mla.block.group_dot %a[%slot], %a[%slot], %acc {groups = array<i32: 1, 1>} : !tiles, !tiles -> !sums
    %second = mla.block.group_dot %a[%slot], %a[%slot], %first {groups = array<i32: 1, 1>} : !tiles, !tiles -> !sums
    %powers = math.exp2 %other : !sums
    mla.block.release %signals[%slot] : !three
    %both = arith.addf %second, %powers : !sums
    return
  }

  // The commit moves into the next iteration, and the last one behind the loop.
  // CHECK-LABEL: @stagger
  // CHECK:      %[[LAST:.*]] = scf.for {{.*}} iter_args(%[[EARLIER:.*]] = %c-1_i32)
  // CHECK:      mla.block.group_dot
  // CHECK:      scf.if
  // CHECK-NEXT: mla.block.commit_to %{{.*}}[%[[EARLIER]]]
  // CHECK:      mla.block.await_dots
  // CHECK:      mla.block.commit_to %{{.*}}[%[[LAST]]]
  func.func @stagger(%acc: !sums, %end: i32) {
    %a = mla.block.alloc : !tiles
    %in = mla.block.alloc : !three
    %out = mla.block.alloc : !two
    scf.for %i = %end to %end step %end : i32 {
      %from = mla.block.next_slot %in : !three
      mla.block.await %in[%from] : !three
      %s = mla.block.group_dot %a[%from], %a[%from], %acc {groups = array<i32: 1, 1>} : !tiles, !tiles -> !sums
      mla.block.release %in[%from] : !three
      %to = mla.block.next_slot %out : !two
      mla.block.acquire %out[%to] : !two
      mla.block.commit_to %out[%to] : !two
    }
    return
  }

  // That would leave no slot for the loads.
  // CHECK-LABEL: @two_slots
  // CHECK-NOT: scf.if
  func.func @two_slots(%acc: !sums, %end: i32) {
    %a = mla.block.alloc : !tiles
    %in = mla.block.alloc : !two
    %out = mla.block.alloc : !two
    scf.for %i = %end to %end step %end : i32 {
      mla.block.await %in[%i] : !two
      %s = mla.block.group_dot %a[%i], %a[%i], %acc {groups = array<i32: 1, 1>} : !tiles, !tiles -> !sums
      mla.block.commit_to %out[%i] : !two
    }
    return
  }
}

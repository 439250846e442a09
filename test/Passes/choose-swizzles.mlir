// RUN: mla-opt %s --mla-choose-swizzles | FileCheck %s

!by_row = tensor<32x128xf32, #mla.layout<[128, 256, 512, 1024, 2048], [1, 2, 4, 8, 16], [32, 64]>>
!by_column = tensor<32x128xf32, #mla.layout<[1, 2, 4, 8, 16], [128, 256, 512, 1024, 2048], [32, 64]>>
!buffer = !mla.shared<1, tensor<32x128xf32>>
!line = tensor<128xf32, #mla.layout<[1, 2], [4, 8, 16, 32, 64], [0, 0]>>
!operand = !mla.shared<1, tensor<64x64xbf16>>
!sums = tensor<64x64xf32, #mla.layout<[1, 512, 8, 16, 32], [2, 4, 64, 128, 256], [1024, 2048]>>

module attributes {mla.target = "sm_90"} {
  // CHECK-LABEL: @no_conflicts
  // CHECK: mla.block.alloc : {{.*}} #mla.layout<[1, 2, 4, 8, 16, 32, 64], [], []>
  func.func @no_conflicts(%x: !line, %slot: i32) {
    %buffer = mla.block.alloc : !mla.shared<1, tensor<128xf32>>
    mla.block.store %x, %buffer[%slot] : !line -> !mla.shared<1, tensor<128xf32>>
    return
  }

  // In row-major order, a column would lie in one bank.
  // CHECK-LABEL: @transposition
  // CHECK: mla.block.alloc : !mla.shared<1, tensor<32x128xf32, #mla.layout<
  // CHECK-NOT: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]
  // CHECK: return
  func.func @transposition(%x: !by_row, %slot: i32) {
    %buffer = mla.block.alloc : !buffer
    mla.block.store %x, %buffer[%slot] : !by_row -> !buffer
    %y = mla.block.load %buffer[%slot] : !buffer -> !by_column
    return
  }

  // The hardware fixes this one: three bits of the row flip those of the 16-byte piece.
  // CHECK-LABEL: @group_operand
  // CHECK: mla.block.alloc : {{.*}} #mla.layout<[1, 2, 4, 8, 16, 32, 72, 144, 288, 512, 1024, 2048], [], []>
  func.func @group_operand(%acc: !sums, %slot: i32) {
    %a = mla.block.alloc : !operand
    %c = mla.block.group_dot %a[%slot], %a[%slot], %acc {groups = array<i32: 1, 1>} : !operand, !operand -> !sums
    return
  }
}

// RUN: mla-opt %s --convert-mla-to-lanes | FileCheck %s --implicit-check-not='tensor<' --implicit-check-not='mla.block.'

!a = tensor<16x16xbf16, #mla.layout<[1, 128, 8], [2, 4, 16, 32, 64], []>>
!b = tensor<8x16xbf16, #mla.layout<[1, 8], [2, 4, 16, 32, 64], []>>
!c = tensor<16x8xf32, #mla.layout<[1, 64], [2, 4, 8, 16, 32], []>>
!rows = tensor<16xi32, #mla.layout<[8], [0, 0, 1, 2, 4], []>>
!sums = tensor<16xf32, #mla.layout<[8], [0, 0, 1, 2, 4], []>>
!a_buffer = !mla.shared<1, tensor<16x16xbf16, #mla.layout<[1, 2, 4, 8, 16, 32, 64, 128], [], []>>>
!b_buffer = !mla.shared<1, tensor<8x16xbf16, #mla.layout<[1, 2, 4, 8, 16, 32, 64], [], []>>>

module attributes {mla.target = "sm_90", mla.params = {warps = 1 : i32}} {
  // CHECK: llvm.mlir.global {{.*}} !llvm.array<768 x i8>
  // CHECK: func.func @one_instruction(%arg0: !llvm.ptr<1>
  func.func @one_instruction(%base: !mla.ptr, %size: i32) {
    %c0 = arith.constant 0 : i32
    %zero = arith.constant 0.0 : f32
    %a_buffer = mla.block.alloc at 0 : !a_buffer
    %b_buffer = mla.block.alloc at 512 : !b_buffer
    // CHECK: mla.lane.matrix_load {{.*}}ldmatrix{{.*}}x4.b16
    %a = mla.block.load %a_buffer[%c0] : !a_buffer -> !a
    // CHECK: mla.lane.matrix_load {{.*}}ldmatrix{{.*}}x2.b16
    %b = mla.block.load %b_buffer[%c0] : !b_buffer -> !b
    %zeros = mla.splat %zero : !c
    // CHECK: mla.lane.mma "llvm.nvvm.mma.m16n8k16.row.col.bf16"{{.*}} : f32, f32, f32, f32
    %c = mla.block.dot "llvm.nvvm.mma.m16n8k16.row.col.bf16" %a, %b, %zeros
        {transposed, warps = array<i32: 1, 1, 1>} : (!a, !b, !c) -> !c
    // A row is spread over four neighbouring lanes.
    // CHECK: mla.lane.exchange {{.*}} {distance = 1 : i32}
    // CHECK: mla.lane.exchange {{.*}} {distance = 2 : i32}
    %sums = mla.reduce add %c along 1 : !c -> !sums
    %view = mla.view %base[%size] : !mla.view<1, f32>
    %rows = mla.range %c0 : !rows
    // CHECK: scf.if
    // CHECK: llvm.store {{.*}} !llvm.ptr<1>
    mla.store %sums, %view[%rows] : !sums -> !mla.view<1, f32>[!rows]
    return
  }
}

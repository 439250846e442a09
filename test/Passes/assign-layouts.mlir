// DEFINE: %{dot} = mla-opt %S/Inputs/dot.mlir --mla-specialize
// DEFINE: %{assign} = --mla-decompose --mla-select-instructions --mla-stage-operands --mla-assign-layouts

// The result's layout spreads over the loop's sum, and narrow codes widen where they arrive.
// RUN: %{dot}='target=gfx950 params=rhs_type=f8E4M3FN' %{assign} | FileCheck %s
// CHECK: scf.for {{.*}} -> (tensor<16x64xf32, [[SUMS:#mla.layout<[^>]*>]]>)
// CHECK: %[[CODES:.*]] = mla.block.load {{.*}} -> tensor<64x64xf8E4M3FN, [[RHS:#mla.layout<[^>]*>]]>
// CHECK-NOT: convert_layout
// CHECK: mla.block.widen %[[CODES]] {{.*}} -> tensor<64x64xbf16, [[RHS]]>
// CHECK-NOT: convert_layout
// CHECK: mla.block.dot {{.*}} -> tensor<16x64xf32, [[SUMS]]>
// CHECK-NOT: convert_layout
// CHECK: scf.yield

// RUN: not %{dot}='target=sm_90 params=m=512,n=512,warps=1' %{assign} 2>&1 | FileCheck %s --check-prefix=REGISTERS
// REGISTERS: dot.mlir:{{[0-9]+}}:{{[0-9]+}}: error: impossible schedule: each lane would hold 8192 elements of this tile, and the limit is 1024

// RUN: not %{dot}='target=sm_90 params=scaled=1,scale_type=f32,scale_blocks=16' %{assign} 2>&1 | FileCheck %s --check-prefix=BLOCKS
// BLOCKS: dot.mlir:{{[0-9]+}}:{{[0-9]+}}: error: blocks of 4 elements are too short for scales that are not stored as f8E8M0FNU

// RUN: mla-opt %s --mla-assign-layouts --verify-diagnostics
module attributes {mla.target = "sm_90"} {
  func.func @foreign(%a: tensor<16x16xbf16>, %acc: tensor<16x16xf32>) {
    // expected-error @+1 {{names an instruction that sm_90 does not have}}
    %c = mla.block.dot "llvm.amdgcn.mfma.f32.16x16x16f16" %a, %a, %acc {warps = array<i32: 1, 1, 1>}
        : (tensor<16x16xbf16>, tensor<16x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
    return
  }
}

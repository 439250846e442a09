// DEFINE: %{dot} = mla-opt %S/Inputs/dot.mlir --mla-specialize
// DEFINE: %{select} = --mla-decompose --mla-select-instructions

// RUN: %{dot}='target=gfx950' %{select} | FileCheck %s --check-prefix=GFX950 --implicit-check-not=mla.dot
// RUN: %{dot}='target=gfx942' %{select} | FileCheck %s --check-prefix=GFX942
// RUN: %{dot}='target=sm_90' %{select} | FileCheck %s --check-prefix=SM90
// GFX950: mla.block.dot "llvm.amdgcn.mfma.f32.16x16x32.bf16" {{.*}} : (tensor<16x64xbf16>, tensor<64x64xbf16>,
// GFX942: mla.block.dot "llvm.amdgcn.mfma.f32.16x16x16bf16.1k"
// SM90: mla.block.dot "llvm.nvvm.mma.m16n8k16.row.col.bf16"

// RUN: %{dot}='target=sm_90 params=m=64' %{select} | FileCheck %s --check-prefix=GROUP
// GROUP: mla.block.dot "group"

// An f16 lhs does not fit in bf16, so it becomes two terms.
// RUN: %{dot}='target=gfx950 params=lhs_type=f16' %{select} | FileCheck %s --check-prefix=TERMS
// TERMS: arith.subf
// TERMS: scf.for
// TERMS: %[[HIGH:.*]] = mla.block.dot "{{.*}}bf16" %{{.*}}, %[[RHS:[0-9]+]], %
// TERMS: mla.block.dot "{{.*}}bf16" %{{.*}}, %[[RHS]], %[[HIGH]]

// A bf16 lhs is brought into f16's range row by row, ahead of the loop.
// RUN: %{dot}='target=gfx950 params=rhs_type=f16' %{select} | FileCheck %s --check-prefix=ROWS
// ROWS: mla.reduce max {{.*}} along 1
// ROWS: arith.truncf {{.*}} to tensor<16x64xf16>
// ROWS: scf.for
// ROWS: %[[SUM:.*]] = mla.block.dot "{{.*}}.f16"
// ROWS: arith.mulf %[[SUM]]

// Powers of two go into the widening. Other scales would be rounded there, so they multiply sums.
// RUN: %{dot}='target=gfx950 params=rhs_type=f4E2M1FN,scaled=1' %{select} | FileCheck %s --check-prefix=POWERS
// RUN: %{dot}='target=gfx950 params=rhs_type=f8E4M3FN,scaled=1,scale_type=f32' %{select} | FileCheck %s --check-prefix=FACTORS
// POWERS: mla.block.widen {{.*}} : (tensor<64x64xf4E2M1FN>, tensor<64x2xf8E8M0FNU>) -> tensor<64x64xbf16>
// FACTORS: mla.block.widen {{.*}} : (tensor<64x64xf8E4M3FN>) ->
// FACTORS: mla.block.dot {{.*}}, tensor<64x2xf32>) ->

// RUN: %{dot}='target=gfx950 params=k=128,rhs_type=f8E4M3FN,fp8_products=1' %{select} | FileCheck %s --check-prefix=FP8 --implicit-check-not=widen
// FP8: mla.block.dot "{{.*}}f8f6f4"

// RUN: %{dot}='target=gfx950 params=k=256,k_warps=4' %{select} | FileCheck %s --check-prefix=SHARED-K
// SHARED-K: %[[PARTS:.*]] = mla.block.dot {{.*}} warps = array<i32: 1, 1, 4>} {{.*}} -> tensor<4x16x64xf32>
// SHARED-K: mla.reduce add %[[PARTS]] along 0

// RUN: not %{dot}='target=gfx950 params=m=8' %{select} 2>&1 | FileCheck %s --check-prefix=SMALL
// SMALL: dot.mlir:{{[0-9]+}}:{{[0-9]+}}: error: impossible schedule: this dot is 8 x 64 x 64 (M x N x K), but the smallest matrix instruction of gfx950 is 16 x 16 x 16

// RUN: mla-opt %s --mla-select-instructions --verify-diagnostics
module attributes {mla.target = "sm_90"} {
  func.func @scales_across_k(%a: tensor<16x16xbf16>, %scales: tensor<16x1xf32>, %acc: tensor<16x16xf32>) {
    %wide = arith.extf %a : tensor<16x16xbf16> to tensor<16x16xf32>
    %b = mla.dequantize %wide, %scales : tensor<16x16xf32>, tensor<16x1xf32>
    // expected-error @+1 {{an exact dot needs rhs transposed, or its scales stored as f8E8M0FNU}}
    %c = mla.dot %wide, %b, %acc : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
    return
  }
}

// mxfp4 is widened once for both dots where the warps can transpose it, and the
// short rope dot is shared out along N.
// DEFINE: %{scales} = scales = <type = f8E8M0FNU, block = 32, plane = 1
// DEFINE: %{mxfp4} = params=k_warps=4,{record=#mla.record< \
// DEFINE:   planes = [#mla.plane<bytes = 288>, #mla.plane<bytes = 18, align = 1>], segments = [ \
// DEFINE:   #mla.segment<count = 512, type = f4E2M1FN, %{scales}>>, \
// DEFINE:   #mla.segment<count = 64, type = f4E2M1FN, offset = 256, %{scales}, offset = 16>>]>}
// REDEFINE: %{select} = --mla-expand-arguments --mla-decompose --mla-split-columns --cse --mla-select-instructions
// DEFINE: %{decode} = mla-opt %kernels/decode.mlir --mla-link-imports --mla-specialize
// RUN: %{decode}='target=sm_90 %{mxfp4}' %{select} | FileCheck %s --check-prefix=ONCE --implicit-check-not=mla.block.widen
// ONCE: %[[LATENT:.*]] = mla.block.widen
// ONCE: mla.block.dot {{.*}}, %[[LATENT]], {{.*}}warps = array<i32: 1, 1, 4>
// ONCE: mla.block.widen
// ONCE: mla.block.dot {{.*}} warps = array<i32: 1, 4, 1>
// ONCE: mla.block.dot {{.*}}, %[[LATENT]], {{.*}}warps = array<i32: 1, 4, 1>
// RUN: %{decode}='target=gfx950 %{mxfp4}' %{select} | FileCheck %s --check-prefix=TWICE
// TWICE-COUNT-3: mla.block.widen

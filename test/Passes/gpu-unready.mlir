// Input that the GPU passes would otherwise turn into wrong code.

// DEFINE: %{dot} = not mla-opt %S/Inputs/dot.mlir --mla-specialize='target=sm_90 params=m=64' --mla-decompose
// RUN: %{dot} --mla-assign-layouts 2>&1 | FileCheck %s --check-prefix=SELECT
// SELECT: error: 'mla.dot' op has no layout of its own; run mla-decompose and mla-select-instructions first

// RUN: mla-opt %s --convert-mla-to-lanes --split-input-file --verify-diagnostics

!rows = tensor<2x32xf32, #mla.layout<[], [1, 2, 4, 8, 16], [32]>>

module attributes {mla.target = "sm_90", mla.params = {warps = 2 : i32}} {
  func.func @across_warps(%value: f32) {
    %x = mla.splat %value : !rows
    // expected-error @+1 {{crosses warps; run mla-expand-exchanges first}}
    %sum = mla.reduce add %x : !rows -> f32
    return
  }
}

// -----

module attributes {mla.target = "gfx950"} {
  func.func @another_block(%value: f32) {
    // expected-error @+1 {{needs layouts with 6 lane bits and 2 warp bits}}
    %x = mla.splat %value : tensor<32xf32, #mla.layout<[], [1, 2, 4, 8, 16], []>>
    return
  }
}

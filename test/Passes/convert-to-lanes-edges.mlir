// The loop that finishes a tile at its view's edge is there only if it may be needed.

// DEFINE: %{lanes} = mla-opt --mlir-print-ir-after=convert-mla-to-lanes -o /dev/null --mla-pipeline
// RUN: %{lanes}='target=sm_90 params=unit=1' %s 2>&1 | FileCheck %s --check-prefix=RAGGED
// RUN: %{lanes}='target=sm_90 params=unit=8' %s 2>&1 | FileCheck %s --implicit-check-not=scf.while
// RUN: %{lanes}=target=sm_90 %kernels/decode.mlir 2>&1 | FileCheck %s --implicit-check-not=scf.while
// RUN: %{lanes}=target=sm_90 %kernels/reduce.mlir 2>&1 | FileCheck %s --implicit-check-not=scf.while

// RAGGED: scf.while
// CHECK: llvm.store
module attributes {mla.params = {unit = 1 : i32}} {
func.func @copy(%from: !mla.ptr, %to: !mla.view<2, f32> {mla.sizes = [16, 128]}, %units: i32) {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %stride = arith.constant 256 : i32
  %unit = mla.param "unit" : i32
  %size = arith.muli %units, %unit : i32
  %view = mla.view %from[%c16, %size] strides [%stride] : !mla.view<2, bf16>
  %rows = mla.range %c0 : tensor<16xi32>
  %x = mla.load %view[%rows, %c0] : !mla.view<2, bf16>[tensor<16xi32>, i32] -> tensor<16x128xf32>
  mla.store %x, %to[%rows, %c0] : tensor<16x128xf32> -> !mla.view<2, f32>[tensor<16xi32>, i32]
  return
}
}

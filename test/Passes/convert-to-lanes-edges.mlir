// The loop that finishes a tile at its view's edge is there only if it may be needed.

// DEFINE: %{lanes} = mla-opt --mlir-print-ir-after=convert-mla-to-lanes -o /dev/null --mla-pipeline
// RUN: %{lanes}='target=sm_90 params=unit=1' %s 2>&1 | FileCheck %s --check-prefix=RAGGED
// RUN: %{lanes}='target=sm_90 params=unit=8' %s 2>&1 | FileCheck %s --implicit-check-not=scf.while
// RUN: %{lanes}=target=sm_90 %kernels/decode.mlir 2>&1 | FileCheck %s --implicit-check-not=scf.while
// RUN: %{lanes}=target=sm_90 %kernels/reduce.mlir 2>&1 | FileCheck %s --implicit-check-not=scf.while

// RAGGED: scf.while
// CHECK: llvm.store
module attributes {mla.params = {unit = 1 : i32}} {
func.func @fill(%base: !mla.ptr, %units: i32) {
  %c0 = arith.constant 0 : i32
  %unit = mla.param "unit" : i32
  %size = arith.muli %units, %unit : i32
  %view = mla.view %base[%size] : !mla.view<1, bf16>
  %ones = arith.constant dense<1.0> : tensor<2048xf32>
  mla.store %ones, %view[%c0] : tensor<2048xf32> -> !mla.view<1, bf16>[i32]
  return
}
}

// RUN: mla-opt %s --mla-specialize='entry=kernel' | FileCheck %s --check-prefixes=CHECK,DEFAULT \
// RUN:   --implicit-check-not=call --implicit-check-not=scf.if --implicit-check-not=@other
// RUN: mla-opt %s --mla-specialize='entry=kernel target=GFX950 params=rows=16,type=F8e4m3FN,scaled=True,factor=0.5,warps=2' \
// RUN:   | FileCheck %s --check-prefixes=CHECK,GIVEN

// DEFINE: %{refuses} = not mla-opt %s 2>&1
// RUN: %{refuses} --mla-specialize='target=gfx1' | FileCheck %s --check-prefix=TARGET
// RUN: %{refuses} --mla-specialize='entry=times' | FileCheck %s --check-prefix=ENTRY
// RUN: %{refuses} --mla-specialize='params=row=1' | FileCheck %s --check-prefix=NAME
// RUN: %{refuses} --mla-specialize='params=rows' | FileCheck %s --check-prefix=FORM
// RUN: %{refuses} --mla-specialize='params=rows=4294967296' | FileCheck %s --check-prefix=INTEGER
// RUN: %{refuses} --mla-specialize='params=scaled=2' | FileCheck %s --check-prefix=FLAG
// RUN: %{refuses} --mla-specialize='params=factor=1e99' | FileCheck %s --check-prefix=REAL
// RUN: %{refuses} --mla-specialize='params=type=fp8' | FileCheck %s --check-prefix=TYPE
// TARGET: error: unknown target 'gfx1'; expected one of {{.*}}gfx950{{.*}}, cpu
// ENTRY: error: there is no kernel 'times'; the module has kernel, other
// NAME: error: there is no parameter 'row'; the module declares factor, page, rows, scaled, type
// FORM: error: a parameter is set as name=value, but found 'rows'
// INTEGER: error: parameter 'rows' must be a 32-bit integer, but is '4294967296'
// FLAG: error: parameter 'scaled' must be true, false, 1 or 0, but is '2'
// REAL: error: parameter 'factor' must be a number that fits an f32, but is '1e99'
// TYPE: error: parameter 'type' must be one of i32, i64, f32, bf16, {{.*}}, but is 'fp8'

!ints = tensor<?xi32, ["rows"]>
!floats = tensor<?xf32, ["rows"]>

// DEFAULT: rows = 4 : i32, scaled = false, type = bf16}, mla.target = "cpu"
// GIVEN: rows = 16 : i32, scaled = true, type = f8E4M3FN, warps = 2 : i32}, mla.target = "gfx950"
module attributes {mla.params = {rows = 4 : i32, page = 1 : i32, type = bf16, scaled = false, factor = 2.0 : f32}} {

// CHECK: func.func @kernel(
func.func @kernel(%from: !mla.ptr, %to: !mla.ptr, %n: i32) {
  // CHECK-DAG: %[[ZERO:.*]] = arith.constant 0 : i32
  // GIVEN-DAG: %[[FACTOR:.*]] = arith.constant dense<5.000000e-01> : tensor<16xf32>
  // CHECK: %[[PLACE:.*]] = mla.range
  %source = mla.view %from[%n, %n] strides [%n] : !mla.view<2, "type">
  %target = mla.view %to[%n] : !mla.view<1, f32>
  %place = mla.range %n : !ints

  // With pages of 1, the division vanishes and the offset becomes a scalar.
  // DEFAULT-NEXT: %[[Y:.*]] = mla.load %{{.*}}[%[[PLACE]], %[[ZERO]]] : !mla.view<2, bf16>[tensor<4xi32>, i32] -> tensor<4xf32>
  // GIVEN-NEXT: %[[X:.*]] = mla.load %{{.*}} : !mla.view<2, f8E4M3FN>[tensor<16xi32>, i32] -> tensor<16xf32>
  %size = mla.param "page" : i32
  %sizes = mla.splat %size : !ints
  %page = arith.divui %place, %sizes : !ints
  %offset = arith.remui %place, %sizes : !ints
  %x = mla.load %source[%page, %offset] : !mla.view<2, "type">[!ints, !ints] -> !floats

  // GIVEN-NEXT: %[[Y:.*]] = arith.mulf %[[X]], %[[FACTOR]]
  %scaled = mla.param "scaled" : i1
  %y = scf.if %scaled -> !floats {
    %product = func.call @times(%x) : (!floats) -> !floats
    scf.yield %product : !floats
  } else {
    scf.yield %x : !floats
  }

  // Arithmetic on splats is done on their scalars.
  // CHECK-NEXT: %[[SQUARE:.*]] = arith.muli %arg2, %arg2 : i32
  // CHECK-NEXT: %[[SQUARES:.*]] = mla.splat %[[SQUARE]]
  // CHECK-NEXT: mla.store %[[Y]], %{{.*}}[%[[SQUARES]]]
  %ns = mla.splat %n : !ints
  %squares = arith.muli %ns, %ns : !ints
  mla.store %y, %target[%squares] : !floats -> !mla.view<1, f32>[!ints]
  return
}

func.func private @times(%x: !floats) -> !floats {
  %factor = mla.param "factor" : f32
  %factors = mla.splat %factor : !floats
  %y = arith.mulf %x, %factors : !floats
  return %y : !floats
}

func.func @other() {
  return
}

}

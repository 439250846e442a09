// DEFINE: %{entry} =
// DEFINE: %{lanes} =
// DEFINE: %{lower} = mla-opt %s --mla-specialize='entry=%{entry} params=cpu_lanes=%{lanes}' --mla-decompose --convert-mla-to-vector
// RUN: not mla-opt %s --convert-mla-to-vector 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: cannot lower this 'mla.load'; run mla-specialize and mla-decompose first

!tile = tensor<16x64xf32>
!rows = tensor<16xi32>
!halves = !mla.view<2, bf16>
!floats = !mla.view<2, f32>

// The load is widened as it is read, and the arithmetic runs in the store's loop.
// REDEFINE: %{entry} = chain
// REDEFINE: %{lanes} = 8
// RUN: %{lower} | FileCheck %s --check-prefix=CHAIN --implicit-check-not=tensor
// CHAIN: func.func @chain(%{{.*}}: !llvm.ptr, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32)
// CHAIN: llvm.load {{.*}} -> vector<8xi16>
// CHAIN-NOT: scf.for
// CHAIN: llvm.store {{.*}} : vector<8xf32>
// CHAIN: math.exp2 {{.*}} : vector<8xf32>
// CHAIN-NEXT: arith.negf
// CHAIN-NOT: scf.for
// CHAIN: llvm.store {{.*}} : vector<8xi16>
func.func @chain(%base: !mla.ptr, %n: i32) {
  %view = mla.view %base[%n, %n] strides [%n] : !halves
  %row = mla.range %n : !rows
  %x = mla.load %view[%row, %n] : !halves[!rows, i32] -> !tile
  %y = math.exp2 %x : !tile
  %z = arith.negf %y : !tile
  mla.store %z, %view[%row, %n] : !tile -> !halves[!rows, i32]
  return
}

// One buffer serves the load and the branch, whose idle side does nothing.
// REDEFINE: %{entry} = in_place
// RUN: %{lower} | FileCheck %s --check-prefix=PLACE
// PLACE: arith.constant 5120 : i64
// PLACE-NOT: arith.constant 5120 : i64
// PLACE: arith.negf
// PLACE: } else {
// PLACE-NEXT: }
func.func @in_place(%base: !mla.ptr, %n: i32, %m: i32) {
  %view = mla.view %base[%n, %n] strides [%n] : !floats
  %row = mla.range %n : !rows
  %x = mla.load %view[%row, %n] : !floats[!rows, i32] -> !tile
  %less = arith.cmpi slt, %n, %m : i32
  %y = scf.if %less -> !tile {
    %negative = arith.negf %x : !tile
    scf.yield %negative : !tile
  } else {
    scf.yield %x : !tile
  }
  mla.store %y, %view[%row, %n] : !tile -> !floats[!rows, i32]
  return
}

// The operand that does not change is transposed before the loop, and the sums
// fill the registers: 12 of 16 with AVX2, and 16 of 32 with AVX-512.
// REDEFINE: %{entry} = dot
// RUN: %{lower} | FileCheck %s --check-prefixes=DOT,AVX2
// REDEFINE: %{lanes} = 16
// RUN: %{lower} | FileCheck %s --check-prefixes=DOT,AVX512
// DOT: vector.from_elements
// DOT: scf.for {{.*}} : i32 {
// DOT-NOT: vector.from_elements
// AVX2: :12 = scf.for {{.*}} -> (vector<8xf32>,
// AVX2: :10 = scf.for {{.*}} -> (vector<8xf32>,
// AVX512: :16 = scf.for {{.*}} -> (vector<16xf32>,
// DOT: math.fma
func.func @dot(%base: !mla.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %zeros = arith.constant dense<0.0> : tensor<16x16xf32>
  %view = mla.view %base[%n, %n] strides [%n] : !floats
  %row = mla.range %n : !rows
  %fixed = mla.load %view[%row, %n] : !floats[!rows, i32] -> !tile
  %total = scf.for %at = %c0 to %n step %n iter_args(%sum = %zeros) -> tensor<16x16xf32> : i32 {
    %moving = mla.load %view[%row, %at] : !floats[!rows, i32] -> !tile
    %next = mla.dot %fixed, transposed %moving, %sum : !tile, !tile -> tensor<16x16xf32>
    scf.yield %next : tensor<16x16xf32>
  }
  mla.store %total, %view[%row, %n] : tensor<16x16xf32> -> !floats[!rows, i32]
  return
}

// REDEFINE: %{lanes} = 3
// RUN: not %{lower} 2>&1 | FileCheck %s --check-prefix=LANES
// LANES: error: parameter 'cpu_lanes' must be 4, 8 or 16, but is 3

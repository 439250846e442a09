// DEFINE: %{select} = mla-opt %s --mla-specialize=target=sm_90 --mla-decompose --mla-select-instructions

// The second loop loads the lhs again, so that the first need not hold it in a second form.
// RUN: %{select} | FileCheck %s --check-prefix=RELOAD
// RELOAD: mla.load %[[VIEW:[0-9]+]]{{.*}} -> tensor<16x64xbf16>
// RELOAD: scf.for
// RELOAD: scf.yield
// RELOAD: mla.load %[[VIEW]]{{.*}} -> tensor<16x64xbf16>
// RELOAD: scf.for

// The two dots order the sums' columns differently. They are converted once, between the loops.
// RUN: %{select} --mla-stage-operands --mla-assign-layouts | FileCheck %s --check-prefix=LAYOUTS \
// RUN:   --implicit-check-not='convert_layout {{.*}}16x256xf32'
// LAYOUTS: %[[FIRST:.*]] = scf.for
// LAYOUTS: scf.yield
// LAYOUTS: %[[SUMS:.*]] = mla.block.convert_layout %[[FIRST]]
// LAYOUTS-NEXT: scf.for {{.*}} = %[[SUMS]])

!lhs = tensor<16x64xf32>
!rhs = tensor<64x256xf32>
!sums = tensor<16x256xf32>
func.func @two(%a: !mla.ptr, %b: !mla.ptr, %c: !mla.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %queries = mla.view %a[%n, %n] strides [%n] : !mla.view<2, bf16>
  %wide = mla.view %b[%n, %n] strides [%n] : !mla.view<2, bf16>
  %narrow = mla.view %b[%n, %n] strides [%n] : !mla.view<2, f8E4M3FN>
  %out = mla.view %c[%n, %n] strides [%n] : !mla.view<2, f32>
  %rows = mla.range %c0 : tensor<16xi32>
  %lhs = mla.load %queries[%rows, %c0] : !mla.view<2, bf16>[tensor<16xi32>, i32] -> !lhs
  %first = scf.for %at = %c0 to %n step %c64 iter_args(%sums = %zeros) -> !sums : i32 {
    %tile = mla.range %at : tensor<64xi32>
    %rhs = mla.load %wide[%tile, %c0] : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !rhs
    %next = mla.dot %lhs, %rhs, %sums : !lhs, !rhs -> !sums
    scf.yield %next : !sums
  }
  %second = scf.for %at = %c0 to %n step %c64 iter_args(%sums = %first) -> !sums : i32 {
    %tile = mla.range %at : tensor<64xi32>
    %rhs = mla.load %narrow[%tile, %c0] : !mla.view<2, f8E4M3FN>[tensor<64xi32>, i32] -> !rhs
    %next = mla.dot %lhs, %rhs, %sums : !lhs, !rhs -> !sums
    scf.yield %next : !sums
  }
  mla.store %second, %out[%rows, %c0] : !sums -> !mla.view<2, f32>[tensor<16xi32>, i32]
  return
}

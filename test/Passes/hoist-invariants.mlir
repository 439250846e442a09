// RUN: mla-opt %s --mla-specialize=target=sm_90 --mla-hoist-invariants | FileCheck %s

// CHECK-LABEL: @f
// CHECK-SAME: %[[X:arg1]]: i32, %[[UNKNOWN:arg2]]: i32, %[[PROVEN:arg3]]: i32
// CHECK: arith.remui %[[X]], %c7_i32
// CHECK: arith.remui %[[X]], %[[PROVEN]]
// CHECK: scf.for
// CHECK: arith.remui %[[X]], %[[UNKNOWN]]
func.func @f(%p: !mla.ptr, %x: i32, %unknown: i32, %proven: i32) {
  %c1 = arith.constant 1 : i32
  %c7 = arith.constant 7 : i32
  %v = mla.view %p[%x] : !mla.view<1, i32>
  %end = arith.divui %x, %proven : i32
  scf.for %i = %c1 to %end step %c1 : i32 {
    %a = arith.remui %x, %c7 : i32
    %b = arith.remui %x, %unknown : i32
    %c = arith.remui %x, %proven : i32
    mla.store %a, %v[%b] : i32 -> !mla.view<1, i32>[i32]
    mla.store %c, %v[%i] : i32 -> !mla.view<1, i32>[i32]
  }
  return
}

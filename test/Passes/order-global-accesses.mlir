// RUN: mla-opt %s --mla-order-global-accesses | FileCheck %s --implicit-check-not=barrier

!ints = !mla.view<1, i32>

module attributes {mla.target = "gfx950"} {

// CHECK-LABEL: @each_kind_of_conflict
// CHECK: mla.load
// CHECK-NEXT: mla.load
// CHECK-NEXT: barrier {for_global}
// CHECK-NEXT: mla.store
// CHECK-NEXT: barrier {for_global}
// CHECK-NEXT: mla.store
// CHECK-NEXT: barrier {for_global}
// CHECK-NEXT: mla.load
func.func @each_kind_of_conflict(%p: !mla.ptr, %n: i32) {
  %v = mla.view %p[%n] : !ints
  %alias = mla.view %p[%n] align 4 : !ints
  %a = mla.load %v[%n] : !ints[i32] -> i32
  %b = mla.load %v[%a] : !ints[i32] -> i32
  mla.store %a, %v[%b] : i32 -> !ints[i32]
  mla.store %b, %alias[%a] : i32 -> !ints[i32]
  %c = mla.load %v[%n] : !ints[i32] -> i32
  return
}

// CHECK-LABEL: @streaming
func.func @streaming(%p: !mla.ptr, %q: !mla.ptr, %n: i32) {
  %c64 = arith.constant 64 : i32
  %from = mla.view %p[%n] : !ints
  %to = mla.view %q[%n] : !ints
  scf.for %i = %c64 to %n step %c64 : i32 {
    %x = mla.load %from[%i] : !ints[i32] -> tensor<64xi32>
    mla.store %x, %to[%i] : tensor<64xi32> -> !ints[i32]
  }
  return
}

// CHECK-LABEL: @overlapping_iterations
// CHECK: mla.store
// CHECK-NEXT: barrier {for_global}
// CHECK-NEXT: }
func.func @overlapping_iterations(%p: !mla.ptr, %n: i32) {
  %c32 = arith.constant 32 : i32
  %v = mla.view %p[%n] : !ints
  scf.for %i = %c32 to %n step %c32 : i32 {
    %x = mla.range %i : tensor<64xi32>
    mla.store %x, %v[%i] : tensor<64xi32> -> !ints[i32]
  }
  return
}

// The inner loop's barrier is left as it is.
// CHECK-LABEL: @extends_one
// CHECK: barrier{{$}}
// CHECK: mla.store
// CHECK: barrier {for_global}
func.func @extends_one(%p: !mla.ptr, %n: i32) {
  %v = mla.view %p[%n] : !ints
  scf.for %i = %n to %n step %n : i32 {
    scf.for %j = %n to %n step %n : i32 {
      mla.block.barrier
    }
    mla.store %i, %v[%n] : i32 -> !ints[i32]
    mla.block.barrier
  }
  return
}

// CHECK-LABEL: @one_path_has_none
// CHECK: barrier{{$}}
// CHECK: barrier {for_global}
// CHECK-NEXT: mla.load
func.func @one_path_has_none(%p: !mla.ptr, %n: i32, %flag: i1) {
  %v = mla.view %p[%n] : !ints
  mla.store %n, %v[%n] : i32 -> !ints[i32]
  scf.if %flag {
    mla.block.barrier
  }
  %x = mla.load %v[%n] : !ints[i32] -> i32
  return
}

}

// RUN: mla-opt %s --mla-specialize --split-input-file --verify-diagnostics

module attributes {mla.params = {n = 4 : i32}} {
  func.func @f(%p: !mla.ptr, %x: i32) {
    %c4 = arith.constant 4 : i32
    %n = mla.param "n" : i32
    %zero = arith.subi %n, %c4 : i32
    // expected-error @+1 {{this divides by zero}}
    %y = arith.divsi %x, %zero : i32
    %v = mla.view %p[%x] : !mla.view<1, i32>
    mla.store %y, %v[%x] : i32 -> !mla.view<1, i32>[i32]
    return
  }
}

// -----

// Upstream would delete this loop, once the step has folded.
module attributes {mla.params = {n = 4 : i32}} {
  func.func @f(%p: !mla.ptr, %x: i32) {
    %c1 = arith.constant 1 : i32
    %n = mla.param "n" : i32
    %step = arith.subi %c1, %n : i32
    %v = mla.view %p[%x] : !mla.view<1, i32>
    // expected-error @+1 {{a loop's step must be positive, but is -3}}
    scf.for %i = %c1 to %n step %step : i32 {
      mla.store %i, %v[%i] : i32 -> !mla.view<1, i32>[i32]
    }
    return
  }
}

// -----

// What the parameters rule out may be undefined.
module attributes {mla.params = {n = 0 : i32}} {
  func.func @f(%p: !mla.ptr, %x: i32) {
    %c0 = arith.constant 0 : i32
    %n = mla.param "n" : i32
    %v = mla.view %p[%x] : !mla.view<1, i32>
    %some = arith.cmpi sgt, %n, %c0 : i32
    scf.if %some {
      scf.for %i = %c0 to %x step %n : i32 {
        %y = arith.remui %i, %n : i32
        mla.store %y, %v[%i] : i32 -> !mla.view<1, i32>[i32]
      }
    }
    %ratio = arith.divui %x, %n : i32
    %chosen = arith.select %some, %ratio, %x : i32
    mla.store %chosen, %v[%c0] : i32 -> !mla.view<1, i32>[i32]
    return
  }
}

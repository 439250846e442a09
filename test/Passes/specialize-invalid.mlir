// RUN: mla-opt %s --mla-specialize --split-input-file --verify-diagnostics

// expected-error @+1 {{the module has no public func.func}}
module {
}

// -----

// expected-error @+1 {{name an entry; the module has f, g}}
module {
func.func @f() {
  return
}
func.func @g() {
  return
}
}

// -----

// expected-error @+1 {{'mla.params' must be a dictionary, but is 1}}
module attributes {mla.params = 1} {
}

// -----

// expected-error @+1 {{the default of parameter 'rows' must be an i32, an i1, an f32, a record or a stored type, but is 16 : i64}}
module attributes {mla.params = {rows = 16}} {
func.func @f() {
  return
}
}

// -----

// expected-error @+1 {{the default of schedule parameter 'warps' must be an 'i32', but is true}}
module attributes {mla.params = {warps = true}} {
func.func @f() {
  return
}
}

// -----

// expected-error @+1 {{a kernel has no results, but @f has 1}}
func.func @f(%n: i32) -> i32 {
  return %n : i32
}

// -----

// expected-error @+1 {{a kernel's arguments are views, !mla.rows, !mla.ptr, i32, i64 and f32, but argument 1 is 'i1'}}
func.func @f(%n: i32, %flag: i1) {
  return
}

// -----

// expected-error @+1 {{@f must have one block, but has 2}}
func.func @f() {
  cf.br ^end
^end:
  return
}

// -----

func.func private @g()
func.func @f() {
  // expected-error @+1 {{@g has no body; define it, or import it with 'mla.from'}}
  func.call @g() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{@f is recursive, and cannot be inlined}}
  func.call @f() : () -> ()
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{'math.tan' is not part of the tile language; of math it has exp,}}
  %y = math.tan %x : f32
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{'arith.remf' is not part of the tile language}}
  %y = arith.remf %x, %x : f32
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{'mla.block.barrier' is not part of the tile language; only the compiler makes it}}
  mla.block.barrier
  return
}

// -----

module attributes {mla.params = {rows = 4 : i32}} {
func.func @f() {
  // expected-error @+1 {{parameter 'row' is not in 'mla.params', which declares rows}}
  %n = mla.param "row" : i32
  return
}
}

// -----

module attributes {mla.params = {rows = 4 : i32}} {
func.func @f() {
  // expected-error @+1 {{parameter 'rows' is read as 'f32', but is 4 : i32}}
  %n = mla.param "rows" : f32
  return
}
}

// -----

module attributes {mla.params = {rows = 4 : i32}} {
func.func @f(%p: !mla.ptr, %n: i32) {
  // expected-error @+1 {{parameter 'rows' is a view's stored type, but is 4}}
  %v = mla.view %p[%n] : !mla.view<1, "rows">
  return
}
}

// -----

module attributes {mla.params = {rows = 24 : i32}} {
func.func @f(%n: i32) {
  // expected-error @+1 {{parameter 'rows' is a tile's size and must be a power of two, but is 24}}
  %x = mla.splat %n : tensor<?xi32, ["rows"]>
  return
}
}

// -----

module attributes {mla.params = {rows = true}} {
func.func @f(%n: i32) {
  // expected-error @+1 {{must be a power of two, but is true}}
  %x = mla.splat %n : tensor<?xi32, ["rows"]>
  return
}
}

// -----

func.func @f(%n: i32) {
  // expected-error @+1 {{a tile's encoding names one parameter for each '?'}}
  %x = mla.splat %n : tensor<?xi32>
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @+1 {{a tile's encoding names one parameter for each '?'}}
  %x = mla.splat %n : tensor<4xi32, ["rows"]>
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @+1 {{a tile has rank 1 or 2, but found 'tensor<2x2x2xi32>'}}
  %x = mla.splat %n : tensor<2x2x2xi32>
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @+1 {{a tile's first size is a power of two, and its second is positive, but found 'tensor<0xi32>'}}
  %x = mla.splat %n : tensor<0xi32>
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @+1 {{a tile has at most 1048576 elements}}
  %x = mla.splat %n : tensor<4294967296x4294967296xi32>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{scalars and tiles hold i1, i32, i64 or f32, but found 'bf16'}}
  %y = arith.truncf %x : f32 to bf16
  return
}

// -----

func.func @f(%n: i64) {
  // expected-error @+1 {{a loop's bounds must be i32, but are 'i64'}}
  scf.for %i = %n to %n step %n : i64 {
  }
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %back = arith.constant -1 : i32
  %v = mla.view %p[%n] : !mla.view<1, i32>
  // expected-error @+1 {{a loop's step must be positive, but is -1}}
  scf.for %i = %c0 to %n step %back : i32 {
    mla.store %n, %v[%n] : i32 -> !mla.view<1, i32>[i32]
  }
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{a constant tile must hold one value throughout}}
  %x = arith.constant dense<[1, 2]> : tensor<2xi32>
  return
}

// -----

module attributes {mla.params = {a = 4 : i32}} {
func.func @f(%n: i32) {
  %x = mla.range %n : tensor<?xi32, ["a"]>
  // expected-error @+1 {{input and output have the same tensor dimensions}}
  %y = arith.extsi %x : tensor<?xi32, ["a"]> to tensor<8xi64>
  return
}
}

// -----

module attributes {mla.params = {type = f32}} {
func.func @f(%p: !mla.ptr, %n: i32) {
  %v = mla.view %p[%n] : !mla.view<1, "type">
  // expected-error @+1 {{value must hold 'f32' for a view of 'f32', but holds 'i32'}}
  mla.store %n, %v[%n] : i32 -> !mla.view<1, "type">[i32]
  return
}
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %size = arith.constant -1 : i32
  // expected-error @+1 {{a view's sizes may not be negative, but one is -1}}
  %v = mla.view %p[%size] : !mla.view<1, i32>
  mla.store %n, %v[%n] : i32 -> !mla.view<1, i32>[i32]
  return
}

// -----

func.func @f(%p: !mla.ptr, %q: !mla.ptr, %n: i32, %m: i32) {
  %less = arith.cmpi slt, %n, %m : i32
  // expected-error @+1 {{a view or a pointer cannot be chosen at run time}}
  %base = arith.select %less, %p, %q : !mla.ptr
  %v = mla.view %base[%n] : !mla.view<1, i32>
  mla.store %n, %v[%n] : i32 -> !mla.view<1, i32>[i32]
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %c12 = arith.constant 12 : i32
  // expected-note @+1 {{a smaller align can be given here}}
  %v = mla.view %p[%n, %n] strides [%n] : !mla.view<2, bf16>
  %x = arith.constant dense<1.0> : tensor<8xf32>
  // expected-error @+1 {{with align 16, the first column must be a multiple of 8, but is 12}}
  mla.store %x, %v[%n, %c12] : tensor<8xf32> -> !mla.view<2, bf16>[i32, i32]
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %c12 = arith.constant 12 : i32
  // expected-note @+1 {{a smaller align can be given here}}
  %v = mla.view %p[%n, %n] strides [%c12] : !mla.view<2, bf16>
  %x = arith.constant dense<1.0> : tensor<8xf32>
  // expected-error @+1 {{with align 16, a stride must be a multiple of 16, but is 12}}
  mla.store %x, %v[%n, %n] : tensor<8xf32> -> !mla.view<2, bf16>[i32, i32]
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %codes = mla.view %p[%n] : !mla.view<1, f4E2M1FN>
  %floats = mla.view %p[%n] : !mla.view<1, f32>
  // expected-error @+1 {{4-bit elements are read in runs of two or more}}
  %x = mla.load %codes[%n] : !mla.view<1, f4E2M1FN>[i32] -> f32
  mla.store %x, %floats[%n] : f32 -> !mla.view<1, f32>[i32]
  return
}

// -----

func.func @f(%base: !mla.ptr, %n: i32) {
  %view = mla.view %base[%n] : !mla.view<1, f32>
  %starts = mla.range %n : tensor<16xi32>
  // expected-error @+1 {{the last index must be a scalar when a tile runs along the view}}
  %x = mla.load %view[%starts] : !mla.view<1, f32>[tensor<16xi32>] -> tensor<16x16xf32>
  mla.store %x, %view[%starts] : tensor<16x16xf32> -> !mla.view<1, f32>[tensor<16xi32>]
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %codes = mla.view %p[%n] : !mla.view<1, f4E2M1FN>
  %x = arith.constant dense<1.0> : tensor<8xf32>
  // expected-error @+1 {{4-bit elements are stored in whole bytes}}
  mla.store %x, %codes[%c0] : tensor<8xf32> -> !mla.view<1, f4E2M1FN>[i32]
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  %rows = mla.range %n : tensor<4xi32>
  %view = mla.view %p[%n, %n] strides [%n] : !mla.view<2, f32>
  %x = arith.constant dense<1.0> : tensor<4x8xf32>
  // expected-error @+1 {{order must be an aligned run of columns, or one whose bits are permuted}}
  %y = mla.dequantize %x, %x {order = array<i32: 3, 4>} : tensor<4x8xf32>, tensor<4x8xf32>
  mla.store %y, %view[%rows, %n] : tensor<4x8xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

// -----

module attributes {mla.params = {kind = 4 : i32}} {
func.func @f(%x: f32) {
  // expected-error @+1 {{parameter 'kind' is a type to round to, but is 4 : i32}}
  %y = mla.round %x to "kind" : f32
  return
}
}

// -----

module attributes {mla.params = {kind = i64}} {
func.func @f(%p: !mla.ptr, %n: i32, %x: f32) {
  %view = mla.view %p[%n] : !mla.view<1, f32>
  // expected-error @+1 {{cannot round to i64}}
  %y = mla.round %x to "kind" : f32
  mla.store %y, %view[%n] : f32 -> !mla.view<1, f32>[i32]
  return
}
}

// RUN: mla-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a view needs at least one dimension}}
func.func private @f(!mla.view<0, f32>)

// -----

// expected-error @+1 {{a view cannot hold f64; expected a parameter's name or one of}}
func.func private @f(!mla.view<1, f64>)

// -----

func.func @f() {
  // expected-error @+1 {{whose maximum value is 2}}
  %w = mla.program_id 3
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{source must have rank 1, but has rank 2}}
  %y = mla.broadcast %x along 0 : tensor<4x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{result must have rank 2, but has rank 1}}
  %y = mla.broadcast %x along 0 : tensor<4xf32> to tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{the axis must be from 0 to 1, but is -1}}
  %y = mla.broadcast %x along -1 : tensor<4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{source and result must have the same element type, but have 'f32' and 'i32'}}
  %y = mla.broadcast %x along 0 : tensor<4xf32> to tensor<4x4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{axis 0 of source must match axis 1 of result, but they are 4 and 8}}
  %y = mla.broadcast %x along 0 : tensor<4xf32> to tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?xf32, ["a"]>) {
  // expected-error @+1 {{but they are "a" and "b"}}
  %y = mla.broadcast %x along 0 : tensor<?xf32, ["a"]> to tensor<?x?xf32, ["a", "b"]>
  return
}

// -----

func.func @f(%x: tensor<?xf32, []>) {
  // expected-error @+1 {{but they are ? and 4}}
  %y = mla.broadcast %x along 0 : tensor<?xf32, []> to tensor<4x4xf32>
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  // expected-error @+1 {{needs a size for each of 2 dimensions, but has 1}}
  %v = mla.view %p[%n] : !mla.view<2, f32>
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  // expected-error @+1 {{needs a stride for each dimension but the last, so 1, but has 0}}
  %v = mla.view %p[%n, %n] : !mla.view<2, f32>
  return
}

// -----

func.func @f(%p: !mla.ptr, %n: i32) {
  // expected-error @+1 {{align must be 1, 2, 4, 8 or 16, but is 32}}
  %v = mla.view %p[%n] align 32 : !mla.view<1, f32>
  return
}

// -----

func.func @f(%v: !mla.view<2, f32>, %n: i32, %rows: tensor<4xi32>) {
  // expected-error @+1 {{needs an index for each of the view's 2 dimensions, but has 1}}
  %x = mla.load %v[%n] : !mla.view<2, f32>[i32] -> f32
  return
}

// -----

func.func @f(%v: !mla.view<1, f32>, %n: i32, %rows: tensor<4xi32>) {
  // expected-error @+1 {{result must have rank 0 or 1 when no index is a tile, but has rank 2}}
  %x = mla.load %v[%n] : !mla.view<1, f32>[i32] -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: !mla.view<1, f32>, %n: i32, %rows: tensor<4xi32>) {
  // expected-error @+1 {{result must have rank 1 or 2 when an index is a tile, but has rank 0}}
  %x = mla.load %v[%rows] : !mla.view<1, f32>[tensor<4xi32>] -> f32
  return
}

// -----

func.func @f(%v: !mla.view<2, f32>, %n: i32, %rows: tensor<4xi32>) {
  // expected-error @+1 {{axis 0 of index 1 must match axis 0 of result, but they are 4 and 8}}
  %x = mla.load %v[%n, %rows] : !mla.view<2, f32>[i32, tensor<4xi32>] -> tensor<8xf32>
  return
}

// -----

func.func @f(%v: !mla.view<1, bf16>, %n: i32, %rows: tensor<4xi32>) {
  // expected-error @+1 {{result must hold 'f32' for a view of 'bf16', but holds 'i32'}}
  %x = mla.load %v[%n] : !mla.view<1, bf16>[i32] -> i32
  return
}

// -----

func.func @f(%v: !mla.view<1, i32>, %n: i32, %x: f32) {
  // expected-error @+1 {{value must hold 'i32' for a view of 'i32', but holds 'f32'}}
  mla.store %x, %v[%n] : f32 -> !mla.view<1, i32>[i32]
  return
}

// -----

func.func @f(%v: !mla.view<1, i64>, %n: i32) {
  // expected-error @+1 {{value must hold 'i64' for a view of 'i64', but holds 'i32'}}
  mla.store %n, %v[%n] : i32 -> !mla.view<1, i64>[i32]
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{cannot round to i32; expected a parameter's name or one of}}
  %y = mla.round %x to i32 : f32
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %s: tensor<4x2xf32>) {
  // expected-error @+1 {{order names column 2, which 'tensor<4x2xf32>' does not have}}
  %y = mla.dequantize %x, %s {order = array<i32: 2>} : tensor<4x8xf32>, tensor<4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %s: tensor<4x4xf32>) {
  // expected-error @+1 {{the entries of order must divide the columns of values, but they are 3 and 8}}
  %y = mla.dequantize %x, %s {order = array<i32: 0, 1, 2>} : tensor<4x8xf32>, tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %s: tensor<2x2xf32>) {
  // expected-error @+1 {{axis 0 of values must match axis 0 of scales, but they are 4 and 2}}
  %y = mla.dequantize %x, %s : tensor<4x8xf32>, tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %s: tensor<4x16xf32>) {
  // expected-error @+1 {{the columns of scales must divide those of values, but they are 16 and 8}}
  %y = mla.dequantize %x, %s : tensor<4x8xf32>, tensor<4x16xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %b: tensor<4x8xf32>, %c: tensor<4x8xf32>) {
  // expected-error @+1 {{axis 1 of lhs must match axis 0 of rhs, but they are 8 and 4}}
  %d = mla.dot %a, %b, %c : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %b: tensor<8x4xf32>, %c: tensor<4x8xf32>) {
  // expected-error @+1 {{axis 1 of lhs must match axis 1 of rhs, but they are 8 and 4}}
  %d = mla.dot %a, transposed %b, %c : tensor<4x8xf32>, tensor<8x4xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %b: tensor<8x2xf32>, %c: tensor<8x2xf32>) {
  // expected-error @+1 {{axis 0 of lhs must match axis 0 of acc, but they are 4 and 8}}
  %d = mla.dot %a, %b, %c : tensor<4x8xf32>, tensor<8x2xf32> -> tensor<8x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %b: tensor<8x2xf32>, %c: tensor<4x4xf32>) {
  // expected-error @+1 {{axis 1 of rhs must match axis 1 of acc, but they are 2 and 4}}
  %d = mla.dot %a, %b, %c : tensor<4x8xf32>, tensor<8x2xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{'any' takes i1, but source holds 'f32'}}
  %y = mla.reduce any %x : tensor<4xf32> -> f32
  return
}

// -----

func.func @f(%x: tensor<4xi1>) {
  // expected-error @+1 {{'add' takes numbers, but source holds 'i1'}}
  %y = mla.reduce add %x : tensor<4xi1> -> i1
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @+1 {{the same element type, but have 'i32' and 'i64'}}
  %y = mla.reduce add %x : tensor<4xi32> -> i64
  return
}

// -----

func.func @f(%x: tensor<2x2x2xf32>) {
  // expected-error @+1 {{source must have rank 1 or 2, but has rank 3}}
  %y = mla.reduce add %x : tensor<2x2x2xf32> -> f32
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{result must be a scalar when there is no axis, but is 'tensor<4xf32>'}}
  %y = mla.reduce add %x : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{a source of rank 1 gives a scalar, and takes no axis}}
  %y = mla.reduce add %x along 0 : tensor<4xf32> -> f32
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{the axis must be from 0 to 1, but is 2}}
  %y = mla.reduce add %x along 2 : tensor<4x8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{result must have rank 1, but has rank 0}}
  %y = mla.reduce add %x along 0 : tensor<4x8xf32> -> f32
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{axis 1 of source must match axis 0 of result, but they are 8 and 4}}
  %y = mla.reduce add %x along 0 : tensor<4x8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%s: tensor<4x8xf32>, %l: tensor<8xf32>, %a: tensor<4x2xf32>) {
  // expected-error @+1 {{axis 0 of scores must match axis 0 of level, but they are 4 and 8}}
  %r:4 = mla.online_softmax %s, %l, %s, %a : tensor<4x8xf32>, tensor<8xf32>, tensor<4x2xf32>
  return
}

// -----

func.func @f(%s: tensor<4x8xf32>, %l: tensor<4xf32>, %a: tensor<2x2xf32>) {
  // expected-error @+1 {{axis 0 of scores must match axis 0 of acc, but they are 4 and 2}}
  %r:4 = mla.online_softmax %s, %l, %s, %a : tensor<4x8xf32>, tensor<4xf32>, tensor<2x2xf32>
  return
}

// -----

func.func @f(%p: tensor<4x8xf32>, %l: tensor<8xf32>, %r: tensor<8xf32>, %s: f32) {
  // expected-error @+1 {{axis 0 of parts must match axis 0 of part_lse, but they are 4 and 8}}
  %m:2 = mla.split_reduce %p, %l into %r, %s : tensor<4x8xf32>, tensor<8xf32>, tensor<8xf32>
  return
}

// -----

func.func @f(%p: tensor<4x8xf32>, %l: tensor<4xf32>, %r: tensor<4xf32>, %s: f32) {
  // expected-error @+1 {{axis 1 of parts must match axis 0 of row, but they are 8 and 4}}
  %m:2 = mla.split_reduce %p, %l into %r, %s : tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>
  return
}

// -----

func.func @f(%counters: !mla.view<2, i32>, %i: i32) {
  // expected-error @+1 {{the counters must be a !mla.view<1, i32>, but are '!mla.view<2, i32>'}}
  %last = mla.arrive %counters[%i] of %i : !mla.view<2, i32>
  return
}

// -----

func.func @f(%counters: !mla.view<1, i64>, %i: i32) {
  // expected-error @+1 {{the counters must be a !mla.view<1, i32>, but are '!mla.view<1, i64>'}}
  %last = mla.arrive %counters[%i] of %i : !mla.view<1, i64>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{source and result must have equally many elements, but have 32 and 16}}
  %y = mla.reshape %x : tensor<4x8xf32> to tensor<16xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{axis 0 of source must match axis 1 of result, but they are 4 and 8}}
  %y = mla.transpose %x : tensor<4x8xf32> to tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8xi32>) {
  // expected-error @+1 {{the axis must be from 0 to 0, but is 1}}
  %y = mla.scan %x along 1 : tensor<8xi32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{axis 0 of source must match axis 0 of result, but they are 4 and 8}}
  %y = mla.argmax %x along 1 : tensor<4x8xf32> -> tensor<8xi32>
  return
}

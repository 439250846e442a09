// RUN: mla-opt %s --split-input-file --verify-diagnostics \
// RUN:   --mla-specialize --mla-expand-arguments --mla-decompose --mla-split-columns

func.func @f(%out: !mla.view<2, f32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %n : tensor<4xi32>
  %x = mla.load %out[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x8xf32>
  // expected-error @+1 {{a slice's first column must be known when compiling}}
  %y = mla.slice %x[%n] : tensor<4x8xf32> to tensor<4x4xf32>
  mla.store %y, %out[%rows, %c0] : tensor<4x4xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

// -----

func.func @f(%out: !mla.view<2, f32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %n : tensor<4xi32>
  %x = mla.load %out[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x12xf32>
  %scales = mla.load %out[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x3xf32>
  // expected-error @+1 {{this 'mla.dequantize' needs 'tensor<4x3xf32>' in one piece}}
  %y = mla.dequantize %x, %scales : tensor<4x12xf32>, tensor<4x3xf32>
  mla.store %y, %out[%rows, %c0] : tensor<4x12xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

// -----

func.func @f(%out: !mla.view<2, f32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %n : tensor<4xi32>
  %x = mla.load %out[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x12xf32>
  // expected-error @+1 {{'mla.reshape' needs sizes that are powers of two, but found 'tensor<4x12xf32>'}}
  %wide = mla.reshape %x : tensor<4x12xf32> to tensor<2x24xf32>
  %y = mla.slice %x[%c0] : tensor<4x12xf32> to tensor<4x4xf32>
  mla.store %y, %out[%rows, %c0] : tensor<4x4xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

// -----

func.func @f(%out: !mla.view<2, f32>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %n : tensor<4xi32>
  %scales = mla.load %out[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x256xf32>
  %x = mla.load %out[%rows, %c0] : !mla.view<2, f32>[tensor<4xi32>, i32] -> tensor<4x768xf32>
  // expected-error @+1 {{this tile would be cut into more than 128 pieces}}
  %y = mla.dequantize %x, %scales : tensor<4x768xf32>, tensor<4x256xf32>
  mla.store %y, %out[%rows, %c0] : tensor<4x768xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

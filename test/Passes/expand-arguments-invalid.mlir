// RUN: mla-opt %s --split-input-file --mla-specialize --mla-expand-arguments --verify-diagnostics
// RUN: echo 'module {}' | not mla-opt --mla-expand-arguments 2>&1 | FileCheck %s
// CHECK: error: run mla-specialize first

// expected-error @+1 {{'mla.sizes' must list 1 sizes, but is [1, 2]}}
func.func @f(%x: !mla.view<1, f32> {mla.sizes = [1, 2]}) {
  return
}

// -----

// expected-error @+1 {{a size is a name, or a number or parameter from 0 to 2^31 - 1, but found -1}}
func.func @f(%x: !mla.view<1, f32> {mla.sizes = [-1]}) {
  return
}

// -----

module attributes {mla.params = {type = f32}} {
// expected-error @+1 {{from 0 to 2^31 - 1, but found f32}}
func.func @f(%x: !mla.view<1, f32> {mla.sizes = ["type"]}) {
  return
}
}

// -----

// expected-error @+1 {{'mla.align' must be 1, 2, 4, 8 or 16, but is 3}}
func.func @f(%x: !mla.view<1, f32> {mla.align = 3}) {
  return
}

// -----

// expected-error @+1 {{'mla.name' must be a string, but is 1}}
func.func @f(%x: i32 {mla.name = 1}) {
  return
}

// -----

// expected-error @+1 {{two arguments are called 'x'}}
func.func @f(%x: i32 {mla.name = "x"}, %y: i32 {mla.name = "x"}) {
  return
}

// -----

module attributes {mla.params = {format = f32}} {
// expected-error @+1 {{parameter 'format' is a record, but is f32}}
func.func @f(%x: !mla.rows<1, "format">) {
  return
}
}

// -----

// expected-note @+1 {{a smaller align can be given here}}
func.func @f(%x: !mla.view<1, f32>) {
  %c1 = arith.constant 1 : i32
  %ones = arith.constant dense<1.0> : tensor<8xf32>
  // expected-error @+1 {{with align 16, the first column must be a multiple of 4, but is 1}}
  mla.store %ones, %x[%c1] : tensor<8xf32> -> !mla.view<1, f32>[i32]
  return
}

// -----

// expected-error @+1 {{'mla.multiple' must be a power of two up to 1024, but is 3}}
func.func @f(%x: !mla.view<1, f32> {mla.multiple = 3}) {
  return
}

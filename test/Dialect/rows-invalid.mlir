// RUN: mla-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{plane 0: expected bytes of at most}}
#r = #mla.record<planes = [#mla.plane<bytes = 64, align = 3>], segments = [#mla.segment<count = 8, type = f32>]>

// -----

// expected-error @+1 {{segment 0: count is 0}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 0, type = f32>]>

// -----

// expected-error @+1 {{segment 0: type is 'i32'; expected a float that a view can hold}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 8, type = i32>]>

// -----

// expected-error @+1 {{segment 0: plane is 1, but there are 1}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 8, type = f32, plane = 1>]>

// -----

// expected-error @+1 {{segment 0: count is 3; expected whole bytes}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 3, type = f4E2M1FN>]>

// -----

// expected-error @+1 {{segment 0: offset is 2 and the plane's align 16; expected multiples of 4}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 8, type = f32, offset = 2>]>

// -----

// expected-error @+1 {{segment 0: offset is 48, so it ends at byte 80 of 64}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 8, type = f32, offset = 48>]>

// -----

// expected-error @+1 {{segment 1: offset is 16, so it overlaps segment 0}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 8, type = f32>, #mla.segment<count = 8, type = f32, offset = 16>]>

// -----

// expected-error @+1 {{the scales of segment 0: block is 12; expected a power of two}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 32, type = f8E4M3FN, scales = <type = f32, block = 12>>]>

// -----

// expected-error @+1 {{the scales of segment 0: interleave is 3}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 32, type = f8E4M3FN, scales = <type = f32, block = 8, interleave = 3>>]>

// -----

// expected-error @+1 {{the scales of segment 0: precision is 'i8'; expected bf16}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 32, type = f8E4M3FN, scales = <type = f32, block = 8, precision = i8>>]>

// -----

// expected-error @+1 {{the scales of segment 0: top is 0.000000e+00 : f32; expected 1 or more}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 32, type = f8E4M3FN, scales = <type = f32, block = 8, top = 0.0 : f32>>]>

// -----

// expected-error @+1 {{the scales of segment 0: type is 'f4E2M1FN'; expected 8 bits or more}}
#r = #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 32, type = f8E4M3FN, scales = <type = f4E2M1FN, block = 8>>]>

// -----

// expected-error @+1 {{an array of rows needs at least one dimension}}
func.func private @f(!mla.rows<0, "format">)

// -----

// expected-error @+1 {{rows are a #mla.record or a parameter's name, but found f32}}
func.func private @f(!mla.rows<1, f32>)

// -----

func.func @f(%r: !mla.rows<1, "format">) {
  // expected-error @+1 {{the axis must be from 0 to 0, but is 1}}
  %n = mla.size %r[1] : !mla.rows<1, "format">
  return
}

// -----

func.func @f(%r: !mla.rows<1, "format">, %i: i32) {
  // expected-error @+1 {{needs an index for each of 1 dimensions, but has 2}}
  %x = mla.load_rows %r[%i, %i] : !mla.rows<1, "format">[i32, i32] -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%r: !mla.rows<1, "format">, %i: i32) {
  // expected-error @+1 {{needs an index that is a tile}}
  %x = mla.load_rows %r[%i] : !mla.rows<1, "format">[i32] -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%r: !mla.rows<1, "format">, %i: tensor<2xi32>, %x: tensor<4x8xf32>) {
  // expected-error @+1 {{index 0 has 2 entries, but there are 4 rows}}
  mla.store_rows %x, %r[%i] : tensor<4x8xf32> -> !mla.rows<1, "format">[tensor<2xi32>]
  return
}

// -----

!rows = !mla.rows<1, #mla.record<planes = [#mla.plane<bytes = 64>], segments = [#mla.segment<count = 16, type = f32>]>>
func.func @f(%r: !rows, %i: tensor<4xi32>) {
  // expected-error @+1 {{the record has 16 values, but the tile has 8 columns}}
  %x = mla.load_rows %r[%i] : !rows[tensor<4xi32>] -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %i: i32) {
  // expected-error @+1 {{source and result must have the same rows, but have 4 and 2}}
  %y = mla.slice %x[%i] : tensor<4x8xf32> to tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  %c6 = arith.constant 6 : i32
  // expected-error @+1 {{takes columns 6 to 10 of 8}}
  %y = mla.slice %x[%c6] : tensor<4x8xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{parts and result must have the same rows, but have 4 and 2}}
  %y = mla.concat %x : tensor<4x8xf32> to tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{the parts have 16 columns, but the result has 12}}
  %y = mla.concat %x, %x : tensor<4x8xf32>, tensor<4x8xf32> to tensor<4x12xf32>
  return
}

// -----

func.func @f(%v: !mla.view<1, i32>, %i: i32) {
  // expected-error @+1 {{must hold 'i32' for a view of 'i32', but holds 'i64'}}
  %x = mla.load %v[%i] : !mla.view<1, i32>[i32] -> i64
  return
}

// -----

func.func @f(%v: !mla.view<1, i64>, %i: i32) {
  // expected-error @+1 {{must hold 'i64' for a view of 'i64', but holds 'i32'}}
  mla.store %i, %v[%i] : i32 -> !mla.view<1, i64>[i32]
  return
}

// RUN: mla-opt %s --split-input-file --verify-diagnostics

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32) {
  // expected-error @+1 {{distance must be a power of two below 32, but is 3}}
  %r:2 = mla.lane.exchange %w {distance = 3 : i32} : (i32) -> (i32, i32)
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32) {
  // expected-error @+1 {{distance must be a power of two below 32, but is 32}}
  %r:2 = mla.lane.exchange %w {distance = 32 : i32} : (i32) -> (i32, i32)
  return
}
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%w: i32) {
  // expected-error @+1 {{needs cvt, which gfx950 does not have}}
  %r = mla.lane.convert_pair %w {instruction = "cvt", pair = 0 : i32} : (i32) -> vector<2xf32>
  return
}
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%w: i32) {
  // expected-error @+1 {{pair must be from 0 to 1, but is 2}}
  %r = mla.lane.convert_pair %w {instruction = "llvm.amdgcn.cvt.pk.f32.fp8", pair = 2 : i32} : (i32) -> vector<2xf32>
  return
}
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%w: i32) {
  // expected-error @+1 {{needs 2 operands, but has 1}}
  %r = mla.lane.convert_pair %w {instruction = "llvm.amdgcn.cvt.scalef32.pk.bf16.fp4", pair = 0 : i32} : (i32) -> vector<2xf32>
  return
}
}

// -----

func.func @f(%w: i32, %f: f32) {
  // expected-error @+1 {{pair must be from 0 to 1, but is -1}}
  %r = mla.lane.round_pair %f, %f, %w {pair = -1 : i32} : (f32, f32, i32) -> i32
  return
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32, %f: f32) {
  // expected-error @+1 {{needs 4 results, but has 1}}
  %r:1 = mla.lane.mma "llvm.nvvm.mma.m16n8k16.row.col.bf16" [%w, %w, %w, %w] [%w, %w] [%f, %f, %f, %f] : f32
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32, %f: f32) {
  // expected-error @+1 {{needs mma, which sm_90 does not have}}
  %r:1 = mla.lane.mma "mma" [%w] [%w] [%f] : f32
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32, %f: f32) {
  // expected-error @+1 {{needs 4 words of a, but has 2}}
  %r:4 = mla.lane.mma "llvm.nvvm.mma.m16n8k16.row.col.bf16" [%w, %w] [%w, %w] [%f, %f, %f, %f] : f32, f32, f32, f32
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32, %f: f32) {
  // expected-error @+1 {{needs 2 words of b, but has 0}}
  %r:4 = mla.lane.mma "llvm.nvvm.mma.m16n8k16.row.col.bf16" [%w, %w, %w, %w] [] [%f, %f, %f, %f] : f32, f32, f32, f32
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%w: i32, %f: f32) {
  // expected-error @+1 {{needs 4 sums, but has 2}}
  %r:2 = mla.lane.mma "llvm.nvvm.mma.m16n8k16.row.col.bf16" [%w, %w, %w, %w] [%w, %w] [%f, %f] : f32, f32
  return
}
}

// -----

func.func @f(%f: f32, %p: !llvm.ptr<3>) {
  // expected-error @+1 {{needs 1 results, but has 2}}
  %r:2 = mla.lane.group_mma [%p], %p [] [%f] {lhs_offsets = array<i32: 0>, rhs_offsets = array<i32: 0>, lhs_tile = tensor<16x16xbf16>, rhs_tile = tensor<16x16xbf16>} : f32, f32
  return
}

// -----

func.func @f(%f: f32, %p: !llvm.ptr<3>) {
  // expected-error @+1 {{needs 2 lhs_offsets, but has 1}}
  %r:1 = mla.lane.group_mma [%p], %p [] [%f] {lhs_offsets = array<i32: 0>, rhs_offsets = array<i32: 0, 32>, lhs_tile = tensor<16x16xbf16>, rhs_tile = tensor<16x16xbf16>} : f32
  return
}

// -----

func.func @f(%f: f32, %p: !llvm.ptr<3>) {
  // expected-error @+1 {{needs tiles of numbers whose sizes are powers of two}}
  %r:1 = mla.lane.group_mma [%p], %p [] [%f] {lhs_offsets = array<i32: 0>, rhs_offsets = array<i32: 0>, lhs_tile = tensor<bf16>, rhs_tile = tensor<16x16xbf16>} : f32
  return
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%p: !llvm.ptr<3>) {
  // expected-error @+1 {{needs read, which gfx950 does not have}}
  %r = mla.lane.matrix_load %p {instruction = "read"} : (!llvm.ptr<3>) -> i32
  return
}
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%p: !llvm.ptr<3>) {
  // expected-error @+1 {{needs 2 results, but has 1}}
  %r = mla.lane.matrix_load %p {instruction = "llvm.amdgcn.ds.read.tr8.b64"} : (!llvm.ptr<3>) -> i32
  return
}
}

// -----

func.func @f(%p: !llvm.ptr<3>, %g: !llvm.ptr<1>, %ok: i1) {
  // expected-error @+1 {{bytes must be 4, 8 or 16, but is 12}}
  mla.lane.copy %p, %g, %ok {bytes = 12 : i32, destination_offset = 0 : i32, source_offset = 0 : i32} : (!llvm.ptr<3>, !llvm.ptr<1>, i1) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr<3>, %f: f32, %w: i32) {
  // expected-error @+1 {{needs 4 words of a, but has 1}}
  %r = mla.lane.group_mma [], %p [%w] [%f] {lhs_offsets = array<i32: 0>, rhs_offsets = array<i32: 0>, lhs_tile = tensor<16x16xbf16>, rhs_tile = tensor<16x16xbf16>} : f32
  return
}

// RUN: mla-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<16x16xbf16>) {
  // expected-error @+1 {{must keep the shape and layout of its values}}
  %y = mla.block.widen %x : (tensor<16x16xbf16>) -> tensor<16x8xf32>
  return
}

// -----

func.func @f(%x: tensor<16x16xbf16, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>) {
  // expected-error @+1 {{must keep the shape and layout of its values}}
  %y = mla.block.widen %x : (tensor<16x16xbf16, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%x: tensor<16x16xi32>) {
  // expected-error @+1 {{values must hold floats, but hold 'i32'}}
  %y = mla.block.widen %x : (tensor<16x16xi32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%x: tensor<16x16xbf16>, %s: tensor<8x2xf32>) {
  // expected-error @+1 {{scales must cut each row into equal blocks}}
  %y = mla.block.widen %x, %s : (tensor<16x16xbf16>, tensor<8x2xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xbf16>, %b: tensor<32x16xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %d = mla.block.dot "mma" %a, %b, %c {warps = array<i32: 1, 1, 1>} : (tensor<16x16xbf16>, tensor<32x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xbf16>, %b: tensor<16x16xf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %d = mla.block.dot "mma" %a, %b, %c {warps = array<i32: 1, 1, 1>} : (tensor<16x16xbf16>, tensor<16x16xf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xbf16>, %b: tensor<16x16xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %d = mla.block.dot "mma" %a, %b, %c {warps = array<i32: 1, 1, 2>} : (tensor<16x16xbf16>, tensor<16x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x24xbf16>, %b: tensor<24x16xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{needs tiles of numbers whose sizes are powers of two}}
  %d = mla.block.dot "mma" %a, %b, %c {warps = array<i32: 1, 1, 1>} : (tensor<16x24xbf16>, tensor<24x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xbf16>, %b: tensor<16x16xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{0 warps cannot share out M}}
  %d = mla.block.dot "mma" %a, %b, %c {warps = array<i32: 0, 1, 1>} : (tensor<16x16xbf16>, tensor<16x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%a: tensor<16x16xbf16>, %b: tensor<16x16xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{4 warps cannot share out N, which is 16, in parts of 8 or more}}
  %d = mla.block.dot "llvm.nvvm.mma.m16n8k16.row.col.bf16" %a, %b, %c {warps = array<i32: 1, 4, 1>} : (tensor<16x16xbf16>, tensor<16x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%a: tensor<16x16xbf16, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>, %b: tensor<16x16xbf16, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>, %c: tensor<16x16xf32, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>) {
  // expected-error @+1 {{needs mma, which sm_90 does not have}}
  %d = mla.block.dot "mma" %a, %b, %c {warps = array<i32: 1, 1, 1>} : (tensor<16x16xbf16, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>, tensor<16x16xbf16, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>, tensor<16x16xf32, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>) -> tensor<16x16xf32, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>
  return
}
}

// -----

func.func @f(%s: i32, %c: tensor<64x8xf32>) {
  %a = mla.block.alloc : !mla.shared<1, tensor<64x16xbf16>>
  %b = mla.block.alloc : !mla.shared<1, tensor<8x8xbf16>>
  // expected-error @+1 {{cannot multiply}}
  %d = mla.block.group_dot %a[%s], %b[%s], %c {groups = array<i32: 1, 1>} : !mla.shared<1, tensor<64x16xbf16>>, !mla.shared<1, tensor<8x8xbf16>> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%s: i32, %c: tensor<64x8xf32>) {
  %a = mla.block.alloc : !mla.shared<1, tensor<64xbf16>>
  %b = mla.block.alloc : !mla.shared<1, tensor<64xbf16>>
  // expected-error @+1 {{cannot multiply}}
  %d = mla.block.group_dot %a[%s], %b[%s], %c {groups = array<i32: 1, 1>} : !mla.shared<1, tensor<64xbf16>>, !mla.shared<1, tensor<64xbf16>> -> tensor<64x8xf32>
  return
}

// -----

func.func @f(%s: i32, %c: tensor<64x8xf32>) {
  %a = mla.block.alloc : !mla.shared<1, tensor<64x16xf32>>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x8xf32>>
  // expected-error @+1 {{operands must hold bf16 or f16, or be buffers of f8E4M3FN with rhs transposed, but hold 'f32'}}
  %d = mla.block.group_dot %a[%s], %b[%s], %c {groups = array<i32: 1, 1>} : !mla.shared<1, tensor<64x16xf32>>, !mla.shared<1, tensor<16x8xf32>> -> tensor<64x8xf32>
  return
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%s: i32, %c: tensor<64x8xf32>) {
  %a = mla.block.alloc : !mla.shared<1, tensor<64x16xf16>>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x8xf16>>
  // expected-error @+1 {{needs a group instruction, which gfx950 does not have}}
  %d = mla.block.group_dot %a[%s], %b[%s], %c {groups = array<i32: 1, 1>} : !mla.shared<1, tensor<64x16xf16>>, !mla.shared<1, tensor<16x8xf16>> -> tensor<64x8xf32>
  return
}
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%s: i32, %c: tensor<64x8xf32>) {
  %a = mla.block.alloc : !mla.shared<1, tensor<64x16xf16>>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x8xf16>>
  // expected-error @+1 {{must leave each group 64 x 8 x 16 or more}}
  %d = mla.block.group_dot %a[%s], %b[%s], %c {groups = array<i32: 2, 1>} : !mla.shared<1, tensor<64x16xf16>>, !mla.shared<1, tensor<16x8xf16>> -> tensor<64x8xf32>
  return
}
}

// -----

func.func @f(%x: tensor<16x16xf32>) {
  // expected-error @+1 {{source and result must both have layouts}}
  %y = mla.block.convert_layout %x : tensor<16x16xf32> to tensor<16x16xf32, #mla.layout<[1, 2, 4], [8, 16, 32, 64, 128], []>>
  return
}

// -----

func.func @f(%x: tensor<16x16xf32>) {
  // expected-error @+1 {{source and result must both have layouts}}
  %y = mla.block.reduce_in_warp add %x : tensor<16x16xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2xf32, #mla.layout<[1], [2], []>>) {
  // expected-error @+1 {{the axis must be from 0 to 1, but is 2}}
  %y = mla.block.reduce_in_warp add %x along 2 : tensor<2x2xf32, #mla.layout<[1], [2], []>> -> tensor<2x2xf32, #mla.layout<[1], [2], []>>
  return
}

// -----

func.func @f(%x: tensor<2x2xf32, #mla.layout<[1], [2], []>>) {
  // expected-error @+1 {{result must have a new leading axis and then those that are kept}}
  %y = mla.block.reduce_in_warp add %x : tensor<2x2xf32, #mla.layout<[1], [2], []>> -> tensor<2x2xf32, #mla.layout<[1], [2], []>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs tiles of numbers whose sizes are powers of two}}
  %b = mla.block.alloc : !mla.shared<1, tensor<?xf32>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs tiles of numbers}}
  %b = mla.block.alloc : !mla.shared<1, tensor<4xindex>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{slots must be from 1 to 16, but is 0}}
  %b = mla.block.alloc : !mla.shared<0, tensor<4xf32>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{slots must be from 1 to 16, but is 17}}
  %b = mla.block.alloc : !mla.shared<17, tensor<4xf32>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{a buffer's layout has no lanes and no warps}}
  %b = mla.block.alloc : !mla.shared<1, tensor<2x2xf32, #mla.layout<[1], [2], []>>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{offset must be a multiple of 16 from 0 up, but is 4}}
  %b = mla.block.alloc at 4 : !mla.shared<1, tensor<4xf32>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{but is -16}}
  %b = mla.block.alloc at -16 : !mla.shared<1, tensor<4xf32>>
  return
}

// -----

func.func @f(%s: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<4xf32>>
  // expected-error @+1 {{moves 'tensor<16x16xf32>', but the buffer holds 'tensor<4xf32>'}}
  %x = mla.block.load %b[%s] : !mla.shared<1, tensor<4xf32>> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  %b = mla.block.alloc : !mla.shared<2, tensor<4xf32>>
  %s = arith.constant 2 : i32
  // expected-error @+1 {{uses slot 2, but the buffer has 2}}
  mla.block.store %x, %b[%s] : tensor<4xf32> -> !mla.shared<2, tensor<4xf32>>
  return
}

// -----

func.func @f(%b: !mla.shared<1, tensor<4xf32>>, %s: i32) {
  // expected-error @+1 {{needs a buffer that comes straight from mla.block.alloc}}
  %x = mla.block.load %b[%s] : !mla.shared<1, tensor<4xf32>> -> tensor<4xf32>
  return
}

// -----

func.func @f(%b: !mla.shared<1, tensor<4xf32>>) {
  // expected-error @+1 {{needs a buffer that comes straight from mla.block.alloc}}
  mla.block.wait {copies = 0 : i32, groups = 0 : i32} %b : !mla.shared<1, tensor<4xf32>>
  return
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  // expected-error @+1 {{needs 2 indices, but has 1}}
  mla.block.copy %v[%rows] into %b[%at] {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<16xi32>] -> !mla.shared<1, tensor<16x64xbf16>>
  return
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  // expected-error @+1 {{bytes must be 4, 8 or 16, but is 0}}
  mla.block.copy %v[%rows, %at] into %b[%at] {bytes = 0 : i32} : !mla.view<2, bf16>[tensor<16xi32>, i32] -> !mla.shared<1, tensor<16x64xbf16>>
  return
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  // expected-error @+1 {{needs a copy of 8 bytes, which gfx950 does not have}}
  mla.block.copy %v[%rows, %at] into %b[%at] {bytes = 8 : i32} : !mla.view<2, bf16>[tensor<16xi32>, i32] -> !mla.shared<1, tensor<16x64xbf16>>
  return
}
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xf16>>
  // expected-error @+1 {{needs a tile of rank 2 and of the view's type}}
  mla.block.copy %v[%rows, %at] into %b[%at] {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<16xi32>, i32] -> !mla.shared<1, tensor<16x64xf16>>
  return
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<8xi32>, %at: i32) {
  // expected-error @+1 {{index 0 is 'tensor<8xi32>', which does not pick the rows}}
  mla.block.prefetch %v[%rows, %at] as tensor<16x64xbf16> : !mla.view<2, bf16>[tensor<8xi32>, i32]
  return
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<8xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  // expected-error @+1 {{index 0 is 'tensor<8xi32>', which does not pick the rows}}
  mla.block.copy %v[%rows, %at] into %b[%at] {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<8xi32>, i32] -> !mla.shared<1, tensor<16x64xbf16>>
  return
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  // expected-error @+1 {{index 1 is 'tensor<16xi32>', which does not pick the rows}}
  mla.block.copy %v[%at, %rows] into %b[%at] {bytes = 16 : i32} : !mla.view<2, bf16>[i32, tensor<16xi32>] -> !mla.shared<1, tensor<16x64xbf16>>
  return
}

// -----

func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x4xbf16>>
  // expected-error @+1 {{is too small for each lane to copy 16 bytes of a row}}
  mla.block.copy %v[%rows, %at] into %b[%at] {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<16xi32>, i32] -> !mla.shared<1, tensor<16x4xbf16>>
  return
}

// -----

module attributes {mla.target = "sm_90"} {
func.func @f(%v: !mla.view<2, bf16>, %rows: tensor<16xi32>, %at: i32) {
  %b = mla.block.alloc : !mla.shared<1, tensor<16x8xbf16>>
  // expected-error @+1 {{is too small for each lane to copy 16 bytes of a row}}
  mla.block.copy %v[%rows, %at] into %b[%at] {bytes = 16 : i32} : !mla.view<2, bf16>[tensor<16xi32>, i32] -> !mla.shared<1, tensor<16x8xbf16>>
  return
}
}

// -----

module attributes {mla.target = "gfx950"} {
func.func @f(%base: !mla.ptr, %at: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %v = mla.view %base[%at, %c64] strides [%at] : !mla.view<2, bf16>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  %s = mla.block.alloc : !mla.shared<1, tensor<1xi64>>
  // expected-error @+1 {{needs a copy engine, which gfx950 does not have}}
  mla.block.bulk_copy %v[%at, %c0] along 0 into %b[%c0], %s : !mla.view<2, bf16> -> !mla.shared<1, tensor<16x64xbf16>>, !mla.shared<1, tensor<1xi64>>
  return
}
}

// -----

func.func @f(%base: !mla.ptr, %at: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %v = mla.view %base[%at, %c64] strides [%at] : !mla.view<2, bf16>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  %s = mla.block.alloc : !mla.shared<1, tensor<1xi64>>
  // expected-error @+1 {{along dimension 1 of this view}}
  mla.block.bulk_copy %v[%at, %c0] along 1 into %b[%c0], %s : !mla.view<2, bf16> -> !mla.shared<1, tensor<16x64xbf16>>, !mla.shared<1, tensor<1xi64>>
  return
}

// -----

func.func @f(%base: !mla.ptr, %at: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %v = mla.view %base[%at, %c64] strides [%at] align 8 : !mla.view<2, bf16>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  %s = mla.block.alloc : !mla.shared<1, tensor<1xi64>>
  // expected-error @+1 {{cannot have the copy engine fetch}}
  mla.block.bulk_copy %v[%at, %at] along 0 into %b[%c0], %s : !mla.view<2, bf16> -> !mla.shared<1, tensor<16x64xbf16>>, !mla.shared<1, tensor<1xi64>>
  return
}

// -----

func.func @f(%base: !mla.ptr, %at: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %v = mla.view %base[%at, %c64] strides [%at] : !mla.view<2, bf16>
  %b = mla.block.alloc : !mla.shared<1, tensor<16x64xbf16>>
  %s = mla.block.alloc : !mla.shared<1, tensor<1xi32>>
  // expected-error @+1 {{needs signals of one or two i64 each}}
  mla.block.bulk_copy %v[%at, %c0] along 0 into %b[%c0], %s : !mla.view<2, bf16> -> !mla.shared<1, tensor<16x64xbf16>>, !mla.shared<1, tensor<1xi32>>
  return
}

// -----

module attributes {mla.target = "gfx942"} {
func.func @f(%flag: i1) {
  // expected-error @+1 {{needs a barrier that votes, which gfx942 does not have}}
  %any = mla.block.barrier on %flag : i1 -> i1
  return
}
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{cannot start 'tensor<64x32xbf16>' at 16}}
  %sum = mla.block.group_dot %b[%at], %b[%at], %acc {groups = array<i32: 1, 1>, first_k = 16 : i32, transposed} : !mla.shared<1, tensor<64x32xbf16>>, !mla.shared<1, tensor<64x32xbf16>> -> tensor<64x64xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{needs an operand in shared memory}}
  %sum = mla.block.group_dot %tile, %tile, %acc {groups = array<i32: 1, 1>, transposed} : tensor<64x32xbf16>, tensor<64x32xbf16> -> tensor<64x64xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{needs a slot for an operand just if that is a buffer}}
  %sum = mla.block.group_dot %b, %tile, %acc {groups = array<i32: 1, 1>, transposed} : !mla.shared<1, tensor<64x32xbf16>>, tensor<64x32xbf16> -> tensor<64x64xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{takes scales only for a transposed rhs in registers}}
  %sum = mla.block.group_dot %b[%at], %b[%at], %acc scaled %scales : tensor<64x1xf32> {groups = array<i32: 1, 1>, transposed} : !mla.shared<1, tensor<64x32xbf16>>, !mla.shared<1, tensor<64x32xbf16>> -> tensor<64x64xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{is async, but its result is used without a wait}}
  %sum = mla.block.group_dot %b[%at], %tile, %acc {async, groups = array<i32: 1, 1>, transposed} : !mla.shared<1, tensor<64x32xbf16>>, tensor<64x32xbf16> -> tensor<64x64xf32>
  %used = math.exp2 %sum : tensor<64x64xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{from column 1 of}}
  %column = mla.block.column %scales[1] : tensor<64x1xf32> to tensor<64xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{cannot make 'tensor<64x4xf32>'}}
  %folded = mla.block.fold_columns add %acc : tensor<64x64xf32> to tensor<64x4xf32>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  %s = mla.block.alloc : !mla.shared<2, tensor<1xi64>>
  // expected-error @+1 {{needs signals of two i64 each}}
  mla.block.release %s[%at] : !mla.shared<2, tensor<1xi64>>
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{warps must be a power of two from 4 to 32, but is 6}}
  mla.block.partition "p" attributes {first_warp = 0 : i32, warps = 6 : i32, registers = 40 : i32} { ^bb0: }
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{must start at warp 0}}
  mla.block.partition "p" attributes {first_warp = 4 : i32, warps = 4 : i32, registers = 40 : i32} { ^bb0: }
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{registers must be a multiple of 8 from 24 to 256, but is 20}}
  mla.block.partition "p" attributes {first_warp = 0 : i32, warps = 4 : i32, registers = 20 : i32} { ^bb0: }
  return
}

// -----

func.func @f(%at: i32, %acc: tensor<64x64xf32>, %tile: tensor<64x32xbf16>, %scales: tensor<64x1xf32>) {
  %b = mla.block.alloc : !mla.shared<1, tensor<64x32xbf16>>
  // expected-error @+1 {{must come last in its kernel}}
  mla.block.partition "p" attributes {first_warp = 0 : i32, warps = 4 : i32, registers = 40 : i32} { ^bb0: }
  mla.block.barrier
  return
}

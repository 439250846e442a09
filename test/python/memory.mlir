// The kernels of test_memory.py.

!ints = !mla.view<1, i32>
!table = !mla.view<2, i32>
!run = tensor<1024xi32>
!rows = tensor<?xi32, ["rows"]>
!tile = tensor<?x?xf32, ["rows", "columns"]>
!square = tensor<?x?xf32, ["rows", "rows"]>
!matrix = !mla.view<2, "type">
!floats = !mla.view<2, f32>

module attributes {mla.params = {type = bf16, rows = 64 : i32, columns = 64 : i32}} {

func.func @append(%lens_base: !mla.ptr, %cache_base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c1024 = arith.constant 1024 : i32
  %c4096 = arith.constant 4096 : i32
  %lens = mla.view %lens_base[%c1] : !ints
  %cache = mla.view %cache_base[%c4, %c1024] strides [%c4096] : !table
  %rows = mla.range %c0 : tensor<1xi32>
  %n = mla.load %lens[%c0] : !ints[i32] -> i32
  %n_r = mla.splat %n : tensor<1xi32>
  %nth = arith.addi %rows, %n_r : tensor<1xi32>
  %row = mla.splat %c1 : tensor<1x1024xi32>
  mla.store %row, %cache[%nth, %c0] : tensor<1x1024xi32> -> !table[tensor<1xi32>, i32]
  %next = arith.addi %n, %c1 : i32
  mla.store %next, %lens[%c0] : i32 -> !ints[i32]
  return
}

// x[to:to + 1024] = x[from:from + 1024] + 1, for `count` pairs (from, to).
func.func @moves(%base: !mla.ptr, %size: i32, %pairs_base: !mla.ptr, %count: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c8 = arith.constant 8 : i32
  %x = mla.view %base[%size] : !ints
  %pairs = mla.view %pairs_base[%count, %c2] strides [%c8] : !table
  %ones = mla.splat %c1 : !run
  scf.for %i = %c0 to %count step %c1 : i32 {
    %from = mla.load %pairs[%i, %c0] : !table[i32, i32] -> i32
    %to = mla.load %pairs[%i, %c1] : !table[i32, i32] -> i32
    %old = mla.load %x[%from] : !ints[i32] -> !run
    %new = arith.addi %old, %ones : !run
    mla.store %new, %x[%to] : !run -> !ints[i32]
  }
  return
}

// x[at:at + 1024] = at, for at = 0, 256, ...
func.func @overwrite(%base: !mla.ptr, %size: i32) {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %c1 = arith.constant 1 : i32
  %x = mla.view %base[%c1, %size] strides [%c0] : !table
  %row = mla.range %c0 : tensor<1xi32>
  scf.for %at = %c0 to %size step %c256 : i32 {
    %values = mla.splat %at : tensor<1x1024xi32>
    mla.store %values, %x[%row, %at] : tensor<1x1024xi32> -> !table[tensor<1xi32>, i32]
  }
  return
}

// Each block of x but the first becomes a times the block before, transposed.
func.func @recurrence(%a_base: !mla.ptr, %x_base: !mla.ptr, %height: i32) {
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  %zero = arith.constant 0.0 : f32
  %rows = mla.param "rows" : i32
  %stride = arith.muli %rows, %c2 : i32
  %a_view = mla.view %a_base[%rows, %rows] strides [%stride] : !matrix
  %x_view = mla.view %x_base[%height, %rows] strides [%stride] : !matrix
  %first = mla.range %c0 : !rows
  %a = mla.load %a_view[%first, %c0] : !matrix[!rows, i32] -> !square
  %zeros = mla.splat %zero : !square
  scf.for %at = %rows to %height step %rows : i32 {
    %before = arith.subi %at, %rows : i32
    %from = mla.range %before : !rows
    %to = mla.range %at : !rows
    %x = mla.load %x_view[%from, %c0] : !matrix[!rows, i32] -> !square
    %y = mla.dot %a, transposed %x, %zeros : !square, !square -> !square
    mla.store %y, %x_view[%to, %c0] : !square -> !matrix[!rows, i32]
  }
  return
}

// The sum over i of a times the block of x from row 64 / d[i] + 64 % e, transposed.
func.func @divided(%a_base: !mla.ptr, %x_base: !mla.ptr, %d_base: !mla.ptr, %out_base: !mla.ptr, %count: i32, %e: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  %a_view = mla.view %a_base[%c64, %c64] strides [%c128] : !matrix
  %x_view = mla.view %x_base[%c256, %c64] strides [%c128] : !matrix
  %out = mla.view %out_base[%c64, %c64] strides [%c256] : !floats
  %divisors = mla.view %d_base[%count] : !ints
  %first = mla.range %c0 : !rows
  %a = mla.load %a_view[%first, %c0] : !matrix[!rows, i32] -> !tile
  %zeros = mla.splat %zero : !square
  %total = scf.for %i = %c0 to %count step %c1 iter_args(%sum = %zeros) -> !square : i32 {
    %d = mla.load %divisors[%i] : !ints[i32] -> i32
    %quotient = arith.divsi %c64, %d : i32
    %rest = arith.remui %c64, %e : i32
    %start = arith.addi %quotient, %rest : i32
    %from = mla.range %start : !rows
    %x = mla.load %x_view[%from, %c0] : !matrix[!rows, i32] -> !tile
    %next = mla.dot %a, transposed %x, %sum : !tile, !tile -> !square
    scf.yield %next : !square
  }
  mla.store %total, %out[%first, %c0] : !square -> !floats[!rows, i32]
  return
}

// The sum over i of the squares of block i of x, which has a view of its own.
func.func @growing(%x_base: !mla.ptr, %out_base: !mla.ptr, %height: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  %out = mla.view %out_base[%c64, %c64] strides [%c256] : !floats
  %zeros = mla.splat %zero : !square
  %total = scf.for %at = %c0 to %height step %c64 iter_args(%sum = %zeros) -> !square : i32 {
    %end = arith.addi %at, %c64 : i32
    %x_view = mla.view %x_base[%end, %c64] strides [%c128] : !matrix
    %from = mla.range %at : !rows
    %x = mla.load %x_view[%from, %c0] : !matrix[!rows, i32] -> !tile
    %next = mla.dot %x, transposed %x, %sum : !tile, !tile -> !square
    scf.yield %next : !square
  }
  %first = mla.range %c0 : !rows
  mla.store %total, %out[%first, %c0] : !square -> !floats[!rows, i32]
  return
}

// The tile of x from column `first` on, as f32.
func.func @read(%x_base: !mla.ptr, %stride: i32, %size: i32, %first: i32, %out_base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %out_stride = arith.muli %columns, %c4 : i32
  %x_view = mla.view %x_base[%rows, %size] strides [%stride] : !matrix
  %out = mla.view %out_base[%rows, %columns] strides [%out_stride] : !floats
  %all = mla.range %c0 : !rows
  %x = mla.load %x_view[%all, %first] : !matrix[!rows, i32] -> !tile
  mla.store %x, %out[%all, %c0] : !tile -> !floats[!rows, i32]
  return
}

// The sum of t times t transposed, over the tiles t of x from column `first` on.
func.func @gram(%x_base: !mla.ptr, %stride: i32, %size: i32, %first: i32, %out_base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %zero = arith.constant 0.0 : f32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %out_stride = arith.muli %rows, %c4 : i32
  %x_view = mla.view %x_base[%rows, %size] strides [%stride] : !matrix
  %out = mla.view %out_base[%rows, %rows] strides [%out_stride] : !floats
  %all = mla.range %c0 : !rows
  %zeros = mla.splat %zero : !square
  %total = scf.for %at = %first to %size step %columns iter_args(%sum = %zeros) -> !square : i32 {
    %x = mla.load %x_view[%all, %at] : !matrix[!rows, i32] -> !tile
    %next = mla.dot %x, transposed %x, %sum : !tile, !tile -> !square
    scf.yield %next : !square
  }
  mla.store %total, %out[%all, %c0] : !square -> !floats[!rows, i32]
  return
}

// Moves the 1024 i64 from `first` on to the same place in another array.
func.func @copy_wide(%from_base: !mla.ptr, %to_base: !mla.ptr, %size: i32, %first: i32) {
  %from = mla.view %from_base[%size] : !mla.view<1, i64>
  %to = mla.view %to_base[%size] : !mla.view<1, i64>
  %x = mla.load %from[%first] : !mla.view<1, i64>[i32] -> tensor<1024xi64>
  mla.store %x, %to[%first] : tensor<1024xi64> -> !mla.view<1, i64>[i32]
  return
}

}

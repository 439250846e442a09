// Small kernels that show one op each, for test_tile_ops.py.

!row_i32 = tensor<?xi32, ["rows"]>
!row_f32 = tensor<?xf32, ["rows"]>
!line_f32 = tensor<?xf32, ["columns"]>
!tile = tensor<?x?xf32, ["rows", "columns"]>
!run_i32 = tensor<256xi32>
!run_f32 = tensor<256xf32>
!floats = !mla.view<1, f32>
!ints = !mla.view<1, i32>

module attributes {mla.params = {
  type = f32, rows = 16 : i32, columns = 64 : i32, depth = 32 : i32, blocks = 2 : i32, warps = 2 : i32
}} {

// Each program converts 256 elements.
func.func @widen(%from: !mla.ptr, %to: !mla.ptr, %count: i32) {
  %at = func.call @first_of_run() : () -> i32
  %view = mla.view %from[%count] : !mla.view<1, "type">
  %x = mla.load %view[%at] : !mla.view<1, "type">[i32] -> !run_f32
  func.call @put_run(%x, %to, %count, %at) : (!run_f32, !mla.ptr, i32, i32) -> ()
  return
}

// Programs that are `groups` apart share a counter. The last of each group sums their numbers.
func.func @arrive(%counters_base: !mla.ptr, %numbers_base: !mla.ptr, %sums_base: !mla.ptr,
                  %counter_count: i32, %groups: i32, %programs: i32) {
  %c0 = arith.constant 0 : i32
  %program = mla.program_id 0
  %group = arith.remui %program, %groups : i32
  %members = arith.divui %programs, %groups : i32
  %counters = mla.view %counters_base[%counter_count] : !ints
  %numbers = mla.view %numbers_base[%programs] : !ints
  %sums = mla.view %sums_base[%groups] : !ints
  mla.store %program, %numbers[%program] : i32 -> !ints[i32]
  %last = mla.arrive %counters[%group] of %members : !ints
  scf.if %last {
    %sum = scf.for %member = %group to %programs step %groups iter_args(%so_far = %c0) -> i32 : i32 {
      %number = mla.load %numbers[%member] : !ints[i32] -> i32
      %more = arith.addi %so_far, %number : i32
      scf.yield %more : i32
    }
    mla.store %sum, %sums[%group] : i32 -> !ints[i32]
  }
  return
}

func.func @round(%from: !mla.ptr, %to: !mla.ptr, %count: i32) {
  %at = func.call @first_of_run() : () -> i32
  %source = mla.view %from[%count] : !floats
  %target = mla.view %to[%count] : !mla.view<1, "type">
  %x = mla.load %source[%at] : !floats[i32] -> !run_f32
  mla.store %x, %target[%at] : !run_f32 -> !mla.view<1, "type">[i32]
  return
}

// to[i] = from[indices[i]], for 256 indices.
func.func @gather(%from: !mla.ptr, %count: i32, %indices: !mla.ptr, %to: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %list = mla.view %indices[%c256] : !ints
  %source = mla.view %from[%count] : !mla.view<1, "type">
  %index = mla.load %list[%c0] : !ints[i32] -> !run_i32
  %x = mla.load %source[%index] : !mla.view<1, "type">[!run_i32] -> !run_f32
  func.call @put_run(%x, %to, %c256, %c0) : (!run_f32, !mla.ptr, i32, i32) -> ()
  return
}

func.func @functions(%from: !mla.ptr, %count: i32, %exp2s: !mla.ptr, %log2s: !mla.ptr,
                     %exps: !mla.ptr, %logs: !mla.ptr, %tanhs: !mla.ptr) {
  %at = func.call @first_of_run() : () -> i32
  %view = mla.view %from[%count] : !floats
  %x = mla.load %view[%at] : !floats[i32] -> !run_f32
  %exp2 = math.exp2 %x : !run_f32
  %log2 = math.log2 %x : !run_f32
  %exp = math.exp %x : !run_f32
  %log = math.log %x : !run_f32
  %tanh = math.tanh %x : !run_f32
  func.call @put_run(%exp2, %exp2s, %count, %at) : (!run_f32, !mla.ptr, i32, i32) -> ()
  func.call @put_run(%log2, %log2s, %count, %at) : (!run_f32, !mla.ptr, i32, i32) -> ()
  func.call @put_run(%exp, %exps, %count, %at) : (!run_f32, !mla.ptr, i32, i32) -> ()
  func.call @put_run(%log, %logs, %count, %at) : (!run_f32, !mla.ptr, i32, i32) -> ()
  func.call @put_run(%tanh, %tanhs, %count, %at) : (!run_f32, !mla.ptr, i32, i32) -> ()
  return
}

// Rows 0 and 1 of a table 256 wide are divided, into rows 2 to 6.
func.func @divide(%base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %c512 = arith.constant 512 : i32
  %c768 = arith.constant 768 : i32
  %c1024 = arith.constant 1024 : i32
  %c1280 = arith.constant 1280 : i32
  %c1536 = arith.constant 1536 : i32
  %size = arith.constant 1792 : i32
  %table = mla.view %base[%size] : !ints
  %x = mla.load %table[%c0] : !ints[i32] -> !run_i32
  %y = mla.load %table[%c256] : !ints[i32] -> !run_i32
  %quotient = arith.divsi %x, %y : !run_i32
  %remainder = arith.remsi %x, %y : !run_i32
  %floor = arith.floordivsi %x, %y : !run_i32
  %ceiling = arith.ceildivsi %x, %y : !run_i32
  %unsigned = arith.divui %x, %y : !run_i32
  mla.store %quotient, %table[%c512] : !run_i32 -> !ints[i32]
  mla.store %remainder, %table[%c768] : !run_i32 -> !ints[i32]
  mla.store %floor, %table[%c1024] : !run_i32 -> !ints[i32]
  mla.store %ceiling, %table[%c1280] : !run_i32 -> !ints[i32]
  mla.store %unsigned, %table[%c1536] : !run_i32 -> !ints[i32]
  return
}

// Reads a tile at (row, column) of an m x n view, and overwrites it with its values plus 1.
func.func @window(%base: !mla.ptr, %stride: i32, %m: i32, %n: i32, %row: i32, %column: i32, %seen: !mla.ptr) {
  %ones = arith.constant 1.0 : f32
  %view = mla.view %base[%m, %n] strides [%stride] align 4 : !mla.view<2, f32>
  %index = mla.range %row : !row_i32
  %x = mla.load %view[%index, %column] : !mla.view<2, f32>[!row_i32, i32] -> !tile
  %ones_t = mla.splat %ones : !tile
  %y = arith.addf %x, %ones_t : !tile
  mla.store %y, %view[%index, %column] : !tile -> !mla.view<2, f32>[!row_i32, i32]
  func.call @put_tile(%x, %seen) : (!tile, !mla.ptr) -> ()
  return
}

func.func @reduce(%from: !mla.ptr, %row_sums: !mla.ptr, %column_maxima: !mla.ptr, %least: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %x = func.call @get_tile(%from) : (!mla.ptr) -> !tile
  %sums = mla.reduce add %x along 1 : !tile -> !row_f32
  %maxima = mla.reduce max %x along 0 : !tile -> !line_f32
  %minimum = mla.reduce min %x : !tile -> f32
  %sums_view = mla.view %row_sums[%rows] align 4 : !floats
  %maxima_view = mla.view %column_maxima[%columns] align 4 : !floats
  %least_view = mla.view %least[%c1] : !floats
  mla.store %sums, %sums_view[%c0] : !row_f32 -> !floats[i32]
  mla.store %maxima, %maxima_view[%c0] : !line_f32 -> !floats[i32]
  mla.store %minimum, %least_view[%c0] : f32 -> !floats[i32]
  return
}

// c += a b + a bt^T, where a, b and bt are dense bf16.
func.func @dots(%a_base: !mla.ptr, %b_base: !mla.ptr, %bt_base: !mla.ptr, %c_base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %depth = mla.param "depth" : i32
  %depth_bytes = arith.addi %depth, %depth : i32
  %column_bytes = arith.addi %columns, %columns : i32
  %a_view = mla.view %a_base[%rows, %depth] strides [%depth_bytes] : !mla.view<2, bf16>
  %b_view = mla.view %b_base[%depth, %columns] strides [%column_bytes] : !mla.view<2, bf16>
  %bt_view = mla.view %bt_base[%columns, %depth] strides [%depth_bytes] : !mla.view<2, bf16>
  %i = mla.range %c0 : !row_i32
  %j = mla.range %c0 : tensor<?xi32, ["columns"]>
  %k = mla.range %c0 : tensor<?xi32, ["depth"]>
  %a = mla.load %a_view[%i, %c0] : !mla.view<2, bf16>[!row_i32, i32] -> tensor<?x?xf32, ["rows", "depth"]>
  %b = mla.load %b_view[%k, %c0] : !mla.view<2, bf16>[tensor<?xi32, ["depth"]>, i32] -> tensor<?x?xf32, ["depth", "columns"]>
  %bt = mla.load %bt_view[%j, %c0] : !mla.view<2, bf16>[tensor<?xi32, ["columns"]>, i32] -> tensor<?x?xf32, ["columns", "depth"]>
  %c = func.call @get_tile(%c_base) : (!mla.ptr) -> !tile
  %once = mla.dot %a, %b, %c : tensor<?x?xf32, ["rows", "depth"]>, tensor<?x?xf32, ["depth", "columns"]> -> !tile
  %twice = mla.dot %a, transposed %bt, %once : tensor<?x?xf32, ["rows", "depth"]>, tensor<?x?xf32, ["columns", "depth"]> -> !tile
  func.call @put_tile(%twice, %c_base) : (!tile, !mla.ptr) -> ()
  return
}

func.func @dequantize(%values: !mla.ptr, %scales_base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %rows = mla.param "rows" : i32
  %blocks = mla.param "blocks" : i32
  %stride = arith.muli %blocks, %c4 : i32
  %view = mla.view %scales_base[%rows, %blocks] strides [%stride] align 4 : !mla.view<2, f32>
  %row = mla.range %c0 : !row_i32
  %x = func.call @get_tile(%values) : (!mla.ptr) -> !tile
  %scales = mla.load %view[%row, %c0] : !mla.view<2, f32>[!row_i32, i32] -> tensor<?x?xf32, ["rows", "blocks"]>
  %y = mla.dequantize %x, %scales : !tile, tensor<?x?xf32, ["rows", "blocks"]>
  func.call @put_tile(%y, %values) : (!tile, !mla.ptr) -> ()
  return
}

// `merged` holds a row and then its lse, before and after.
func.func @split_reduce(%parts_base: !mla.ptr, %part_lse_base: !mla.ptr, %merged: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %size = arith.addi %columns, %c4 : i32
  %lse_view = mla.view %part_lse_base[%rows] : !floats
  %view = mla.view %merged[%size] : !floats
  %parts = func.call @get_tile(%parts_base) : (!mla.ptr) -> !tile
  %part_lse = mla.load %lse_view[%c0] : !floats[i32] -> !row_f32
  %row = mla.load %view[%c0] : !floats[i32] -> !line_f32
  %lse = mla.load %view[%columns] : !floats[i32] -> f32
  %new_row, %new_lse = mla.split_reduce %parts, %part_lse into %row, %lse : !tile, !row_f32, !line_f32
  mla.store %new_row, %view[%c0] : !line_f32 -> !floats[i32]
  mla.store %new_lse, %view[%columns] : f32 -> !floats[i32]
  return
}

func.func private @first_of_run() -> i32 {
  %c256 = arith.constant 256 : i32
  %program = mla.program_id 0
  %first = arith.muli %program, %c256 : i32
  return %first : i32
}

func.func private @put_run(%x: !run_f32, %base: !mla.ptr, %count: i32, %at: i32) {
  %view = mla.view %base[%count] : !floats
  mla.store %x, %view[%at] : !run_f32 -> !floats[i32]
  return
}

func.func private @dense(%base: !mla.ptr) -> (!mla.view<2, f32>, !row_i32, i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %stride = arith.muli %columns, %c4 : i32
  %view = mla.view %base[%rows, %columns] strides [%stride] align 4 : !mla.view<2, f32>
  %row = mla.range %c0 : !row_i32
  return %view, %row, %c0 : !mla.view<2, f32>, !row_i32, i32
}

func.func private @get_tile(%base: !mla.ptr) -> !tile {
  %view, %row, %column = func.call @dense(%base) : (!mla.ptr) -> (!mla.view<2, f32>, !row_i32, i32)
  %x = mla.load %view[%row, %column] : !mla.view<2, f32>[!row_i32, i32] -> !tile
  return %x : !tile
}

func.func private @put_tile(%x: !tile, %base: !mla.ptr) {
  %view, %row, %column = func.call @dense(%base) : (!mla.ptr) -> (!mla.view<2, f32>, !row_i32, i32)
  mla.store %x, %view[%row, %column] : !tile -> !mla.view<2, f32>[!row_i32, i32]
  return
}

}

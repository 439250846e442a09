// Kernels so small that a wrong result points at one instruction. instructions.py has the parameters that select each.

!row_i32 = tensor<?xi32, ["rows"]>
!token_i32 = tensor<?xi32, ["tokens"]>
!by_row = tensor<?xf32, ["rows"]>
!by_column = tensor<?xf32, ["columns"]>
!wide = tensor<?x?xf32, ["rows", "columns"]>
!narrow = tensor<?x?xf32, ["rows", "tokens"]>
!tile = tensor<?x?xf32, ["tokens", "columns"]>
!scales = tensor<?x?xf32, ["tokens", "blocks"]>
!row_scales = tensor<?x?xf32, ["rows", "blocks"]>
!lhs = !mla.view<2, "lhs_type">
!rhs = !mla.view<2, "rhs_type">
!powers = !mla.view<2, f8E8M0FNU>
!out = !mla.view<2, "out_type">
!floats = !mla.view<2, f32>
!counters = !mla.view<1, i32>

module attributes {mla.params = {
  lhs_type = f32, rhs_type = f32, out_type = f32,
  rows = 16 : i32, tokens = 16 : i32, columns = 16 : i32, blocks = 4 : i32,
  scaled = false, fp8_products = false, warps = 1 : i32, stages = 2 : i32
}} {

// out = x.
func.func @convert(%x: !lhs, %out: !out) {
  %c0 = arith.constant 0 : i32
  %row = mla.range %c0 : !row_i32
  %values = mla.load %x[%row, %c0] : !lhs[!row_i32, i32] -> !wide
  mla.store %values, %out[%row, %c0] : !wide -> !out[!row_i32, i32]
  return
}

// out = 2^x.
func.func @power(%x: !floats, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %row = mla.range %c0 : !row_i32
  %values = mla.load %x[%row, %c0] : !floats[!row_i32, i32] -> !wide
  %powers = math.exp2 %values : !wide
  mla.store %powers, %out[%row, %c0] : !wide -> !floats[!row_i32, i32]
  return
}

// Each element becomes its row's sum. A warp's lanes take 4 columns each, so the shape says which lanes meet.
func.func @sum_rows(%x: !floats, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %row = mla.range %c0 : !row_i32
  %values = mla.load %x[%row, %c0] : !floats[!row_i32, i32] -> !wide
  %sums = mla.reduce add %values along 1 : !wide -> !by_row
  %spread = mla.broadcast %sums along 1 : !by_row to !wide
  mla.store %spread, %out[%row, %c0] : !wide -> !floats[!row_i32, i32]
  return
}

// The same for its column.
func.func @sum_columns(%x: !floats, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %row = mla.range %c0 : !row_i32
  %values = mla.load %x[%row, %c0] : !floats[!row_i32, i32] -> !wide
  %sums = mla.reduce add %values along 0 : !wide -> !by_column
  %spread = mla.broadcast %sums along 0 : !by_column to !wide
  mla.store %spread, %out[%row, %c0] : !wide -> !floats[!row_i32, i32]
  return
}

// out = lhs rhs^T, where the instruction itself applies the scales of both.
func.func @scaled_product(%lhs: !lhs, %lhs_scales: !powers {mla.align = 4}, %rhs: !rhs,
                          %scales: !powers {mla.align = 4}, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %row = mla.range %c0 : !row_i32
  %token = mla.range %c0 : !token_i32
  %zeros = mla.splat %zero : !narrow
  %a_stored = mla.load %lhs[%row, %c0] : !lhs[!row_i32, i32] -> !wide
  %a_factors = mla.load %lhs_scales[%row, %c0] : !powers[!row_i32, i32] -> !row_scales
  %a = mla.dequantize %a_stored, %a_factors : !wide, !row_scales
  %b_stored = mla.load %rhs[%token, %c0] : !rhs[!token_i32, i32] -> !tile
  %b_factors = mla.load %scales[%token, %c0] : !powers[!token_i32, i32] -> !scales
  %b = mla.dequantize %b_stored, %b_factors : !tile, !scales
  %products = mla.dot %a, transposed %b, %zeros precision fp8 : !wide, !tile -> !narrow
  mla.store %products, %out[%row, %c0] : !narrow -> !floats[!row_i32, i32]
  return
}

// out = lhs rhs^T, a tile of rhs at a time, as in Q.K.
func.func @scores(%lhs: !lhs, %rhs: !rhs {mla.sizes = ["n", "columns"]},
                  %scales: !powers {mla.sizes = ["n", "blocks"], mla.align = 4}, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %tokens = mla.param "tokens" : i32
  %scaled = mla.param "scaled" : i1
  %n = mla.size %rhs[0] : !rhs
  %row = mla.range %c0 : !row_i32
  %zeros = mla.splat %zero : !narrow
  %a = mla.load %lhs[%row, %c0] : !lhs[!row_i32, i32] -> !wide
  scf.for %at = %c0 to %n step %tokens : i32 {
    %token = mla.range %at : !token_i32
    %stored = mla.load %rhs[%token, %c0] : !rhs[!token_i32, i32] -> !tile
    %b = scf.if %scaled -> !tile {
      %factors = mla.load %scales[%token, %c0] : !powers[!token_i32, i32] -> !scales
      %values = mla.dequantize %stored, %factors : !tile, !scales
      scf.yield %values : !tile
    } else {
      scf.yield %stored : !tile
    }
    %products = mla.dot %a, transposed %b, %zeros : !wide, !tile -> !narrow
    mla.store %products, %out[%row, %at] : !narrow -> !floats[!row_i32, i32]
  }
  return
}

// out = lhs rhs, likewise, as in P.V.
func.func @sums(%lhs: !lhs, %rhs: !rhs {mla.sizes = ["n", "columns"]}, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %tokens = mla.param "tokens" : i32
  %n = mla.size %rhs[0] : !rhs
  %row = mla.range %c0 : !row_i32
  %zeros = mla.splat %zero : !wide
  %total = scf.for %at = %c0 to %n step %tokens iter_args(%sum = %zeros) -> !wide : i32 {
    %token = mla.range %at : !token_i32
    %a = mla.load %lhs[%row, %at] : !lhs[!row_i32, i32] -> !narrow
    %b = mla.load %rhs[%token, %c0] : !rhs[!token_i32, i32] -> !tile
    %next = mla.dot %a, %b, %sum : !narrow, !tile -> !wide
    scf.yield %next : !wide
  }
  mla.store %total, %out[%row, %c0] : !wide -> !floats[!row_i32, i32]
  return
}

// out = lhs rhs^T rhs, where the second product takes the first from registers or shared memory.
func.func @both(%lhs: !lhs, %rhs: !rhs {mla.sizes = ["n", "columns"]}, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %tokens = mla.param "tokens" : i32
  %n = mla.size %rhs[0] : !rhs
  %row = mla.range %c0 : !row_i32
  %zeros = mla.splat %zero : !wide
  %fresh = mla.splat %zero : !narrow
  %a = mla.load %lhs[%row, %c0] : !lhs[!row_i32, i32] -> !wide
  %total = scf.for %at = %c0 to %n step %tokens iter_args(%sum = %zeros) -> !wide : i32 {
    %token = mla.range %at : !token_i32
    %b = mla.load %rhs[%token, %c0] : !rhs[!token_i32, i32] -> !tile
    %products = mla.dot %a, transposed %b, %fresh : !wide, !tile -> !narrow
    %next = mla.dot %products, %b, %sum : !narrow, !tile -> !wide
    scf.yield %next : !wide
  }
  mla.store %total, %out[%row, %c0] : !wide -> !floats[!row_i32, i32]
  return
}

// Each program copies its row of x to `passed`, and the last to arrive copies all of those to out.
func.func @hand_over(%x: !floats, %passed: !floats, %counters: !counters, %out: !floats) {
  %c0 = arith.constant 0 : i32
  %rows = mla.param "rows" : i32
  %program = mla.program_id 0
  %own = mla.load %x[%program, %c0] : !floats[i32, i32] -> !by_column
  mla.store %own, %passed[%program, %c0] : !by_column -> !floats[i32, i32]
  %last = mla.arrive %counters[%c0] of %rows : !counters
  scf.if %last {
    %row = mla.range %c0 : !row_i32
    %values = mla.load %passed[%row, %c0] : !floats[!row_i32, i32] -> !wide
    mla.store %values, %out[%row, %c0] : !wide -> !floats[!row_i32, i32]
  }
  return
}

}

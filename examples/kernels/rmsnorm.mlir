// y = x / sqrt(mean(x^2) + epsilon) * weight, along each row of x (m x n).
//
// The grid is ceil(m / rows). A program goes over its rows twice, so they can
// have any length. Their stride is a multiple of 16 bytes.

!row_i32 = tensor<?xi32, ["rows"]>
!row_f32 = tensor<?xf32, ["rows"]>
!weights = tensor<?xf32, ["columns"]>
!tile = tensor<?x?xf32, ["rows", "columns"]>
!matrix = !mla.view<2, "type">
!vector = !mla.view<1, "type">

module attributes {mla.params = {
  type = bf16, rows = 4 : i32, columns = 512 : i32, warps = 4 : i32
}} {

func.func @rmsnorm(%x: !matrix {mla.sizes = ["m", "n"]},
                   %weight: !vector {mla.sizes = ["n"]},
                   %y: !matrix {mla.sizes = ["m", "n"]},
                   %epsilon: f32) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %n = mla.size %x[1] : !matrix

  %program = mla.program_id 0
  %first_row = arith.muli %program, %rows : i32
  %row = mla.range %first_row : !row_i32

  // Columns past the end read as 0, and add nothing.
  %zeros = mla.splat %zero : !tile
  %squares = scf.for %at = %c0 to %n step %columns iter_args(%sum = %zeros) -> !tile : i32 {
    %x_tile = mla.load %x[%row, %at] : !matrix[!row_i32, i32] -> !tile
    %next = math.fma %x_tile, %x_tile, %sum : !tile
    scf.yield %next : !tile
  }
  %total = mla.reduce add %squares along 1 : !tile -> !row_f32
  %count = arith.sitofp %n : i32 to f32
  %count_r = mla.splat %count : !row_f32
  %epsilon_r = mla.splat %epsilon : !row_f32
  %mean = arith.divf %total, %count_r : !row_f32
  %padded = arith.addf %mean, %epsilon_r : !row_f32
  %scale = math.rsqrt %padded : !row_f32

  scf.for %at = %c0 to %n step %columns : i32 {
    %x_tile = mla.load %x[%row, %at] : !matrix[!row_i32, i32] -> !tile
    %weights = mla.load %weight[%at] : !vector[i32] -> !weights
    %scale_t = mla.broadcast %scale along 1 : !row_f32 to !tile
    %weight_t = mla.broadcast %weights along 0 : !weights to !tile
    %normal = arith.mulf %x_tile, %scale_t : !tile
    %y_tile = arith.mulf %normal, %weight_t : !tile
    mla.store %y_tile, %y[%row, %at] : !tile -> !matrix[!row_i32, i32]
  }
  return
}

}

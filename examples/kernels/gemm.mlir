// C = A B, for row-major A (m x k), B (k x n) and C (m x n).
//
// The grid is ceil(m / rows) x ceil(n / columns). Views pad the ragged edges
// with zeros. Rows move in pieces of 16 bytes, so strides are multiples of 16.

!row_i32 = tensor<?xi32, ["rows"]>
!depth_i32 = tensor<?xi32, ["depth"]>
!a = tensor<?x?xf32, ["rows", "depth"]>
!b = tensor<?x?xf32, ["depth", "columns"]>
!c = tensor<?x?xf32, ["rows", "columns"]>
!input = !mla.view<2, "in_type">
!output = !mla.view<2, "out_type">

module attributes {mla.params = {
  in_type = bf16, out_type = f32,
  rows = 64 : i32, columns = 64 : i32, depth = 32 : i32,
  warps = 4 : i32, stages = 2 : i32
}} {

func.func @gemm(%a: !input {mla.sizes = ["m", "k"]},
                %b: !input {mla.sizes = ["k", "n"]},
                %c: !output {mla.sizes = ["m", "n"]}) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %rows = mla.param "rows" : i32
  %columns = mla.param "columns" : i32
  %depth = mla.param "depth" : i32
  %k = mla.size %a[1] : !input

  %x = mla.program_id 0
  %y = mla.program_id 1
  %first_row = arith.muli %x, %rows : i32
  %column = arith.muli %y, %columns : i32
  %row = mla.range %first_row : !row_i32
  %zeros = mla.splat %zero : !c
  %c_tile = scf.for %at = %c0 to %k step %depth iter_args(%sum = %zeros) -> !c : i32 {
    %b_row = mla.range %at : !depth_i32
    %a_tile = mla.load %a[%row, %at] : !input[!row_i32, i32] -> !a
    %b_tile = mla.load %b[%b_row, %column] : !input[!depth_i32, i32] -> !b
    %next = mla.dot %a_tile, %b_tile, %sum : !a, !b -> !c
    scf.yield %next : !c
  }
  mla.store %c_tile, %c[%row, %column] : !c -> !output[!row_i32, i32]
  return
}

}

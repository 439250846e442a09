// Merges many partials: a tile is `parts` of them, and `columns` of one row's values.

!part_i1 = tensor<?xi1, ["parts"]>
!part_i32 = tensor<?xi32, ["parts"]>
!part_f32 = tensor<?xf32, ["parts"]>
!values = tensor<?x?xf32, ["parts", "columns"]>
!row = tensor<?xf32, ["columns"]>
!parts = !mla.view<4, "partial_type">
!part_lse = !mla.view<3, f32>
!out = !mla.view<3, "out_type">
!lse = !mla.view<2, f32>

module attributes {mla.params = {
  heads = 16 : i32, out_type = bf16, partial_type = bf16, scaled_partials = false,
  parts = 8 : i32, columns = 256 : i32
}} {

func.func private @slot_of(i32, i32, i32) -> i32 attributes {mla.from = "work.mlir"}

// The rows `from` to `to` are cut into runs of columns, and this takes the nth of every `sharers`.
func.func private @merge_columns(%nth: i32, %sharers: i32, %from: i32, %to: i32, %first_token: i32, %first_part_token: i32,
                                 %first: i32, %count: i32, %workers: i32, %parts: !parts, %part_lse: !part_lse, %out: !out, %lse: !lse) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %none = arith.constant -1 : i32
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %heads = mla.param "heads" : i32
  %height = mla.param "parts" : i32
  %columns = mla.param "columns" : i32
  %scaled = mla.param "scaled_partials" : i1

  // All slots but the first follow one another.
  %first_slot = func.call @slot_of(%c0, %first, %workers) : (i32, i32, i32) -> i32
  %second_slot = func.call @slot_of(%c1, %first, %workers) : (i32, i32, i32) -> i32
  %before_second = arith.subi %second_slot, %c1 : i32
  %c0_p = mla.splat %c0 : !part_i32
  %none_p = mla.splat %none : !part_i32
  %count_p = mla.splat %count : !part_i32
  %first_slot_p = mla.splat %first_slot : !part_i32
  %before_second_p = mla.splat %before_second : !part_i32
  %weightless = mla.splat %minus_inf : !part_f32
  %zeros = mla.splat %zero : !row

  %runs = arith.divui %c512, %columns : i32
  %first_run = arith.muli %from, %runs : i32
  %own_run = arith.addi %first_run, %nth : i32
  %end_run = arith.muli %to, %runs : i32
  scf.for %run = %own_run to %end_run step %sharers : i32 {
    %nth_row = arith.divui %run, %runs : i32
    %in_row = arith.remui %run, %runs : i32
    %column = arith.muli %in_row, %columns : i32
    %query = arith.divui %nth_row, %heads : i32
    %head = arith.remui %nth_row, %heads : i32
    %token = arith.addi %first_token, %query : i32
    %part_token = arith.addi %first_part_token, %query : i32
    %row, %row_lse = scf.for %at = %c0 to %count step %height iter_args(%row1 = %zeros, %lse1 = %minus_inf) -> (!row, f32) : i32 {
      %part = mla.range %at : !part_i32
      %is_head = arith.cmpi eq, %part, %c0_p : !part_i32
      %exists = arith.cmpi slt, %part, %count_p : !part_i32
      %later_slot = arith.addi %before_second_p, %part : !part_i32
      %own_slot = arith.select %is_head, %first_slot_p, %later_slot : !part_i1, !part_i32
      %slot = arith.select %exists, %own_slot, %none_p : !part_i1, !part_i32
      mla.await_previous
      %stored = mla.load %parts[%slot, %part_token, %head, %column] : !parts[!part_i32, i32, i32, i32] -> !values
      %stored_lse = mla.load %part_lse[%slot, %part_token, %head] : !part_lse[!part_i32, i32, i32] -> !part_f32
      %values = scf.if %scaled -> !values {
        %beside = arith.addi %heads, %head : i32
        %scale = mla.load %part_lse[%slot, %part_token, %beside] : !part_lse[!part_i32, i32, i32] -> !part_f32
        %scales = mla.broadcast %scale along 1 : !part_f32 to !values
        %restored = arith.mulf %stored, %scales : !values
        scf.yield %restored : !values
      } else {
        scf.yield %stored : !values
      }
      %own_lse = arith.select %exists, %stored_lse, %weightless : !part_i1, !part_f32
      %row2, %lse2 = mla.split_reduce %values, %own_lse into %row1, %lse1 : !values, !part_f32, !row
      scf.yield %row2, %lse2 : !row, f32
    }
    mla.store %row, %out[%token, %head, %column] : !row -> !out[i32, i32, i32]
    %has_lse = arith.cmpi eq, %in_row, %c0 : i32
    scf.if %has_lse {
      mla.store %row_lse, %lse[%token, %head] : f32 -> !lse[i32, i32]
    }
  }
  return
}

}

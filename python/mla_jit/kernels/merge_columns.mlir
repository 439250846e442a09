// Merges the partials of one row, a tile of `parts` of them by `columns` of their values at a time.

!part_i1 = tensor<?xi1, ["parts"]>
!part_i32 = tensor<?xi32, ["parts"]>
!part_f32 = tensor<?xf32, ["parts"]>
!values = tensor<?x?xf32, ["parts", "columns"]>
!row = tensor<?xf32, ["columns"]>
!qo = !mla.view<1, "qo_type">
!floats = !mla.view<1, f32>
!parts = !mla.view<4, "partial_type">
!out = !mla.view<4, "out_type">
!lse = !mla.view<3, f32>

module attributes {mla.params = {
  out_type = bf16, partial_type = bf16, scaled_partials = false, has_sinks = false,
  parts = 8 : i32, columns = 256 : i32, lse_in_base2 = false, empty_lse_is_inf = false
}} {

func.func private @slot_of(i32, i32, i32) -> i32 attributes {mla.from = "work.mlir"}
func.func private @queries_of(i32, !qo) -> (i32, i32, i32, i32) attributes {mla.from = "rows.mlir"}

// Makes `columns` values of a sequence's row, from `column` on. `first` and `count` are those of its workers.
func.func private @merge_columns(%seq: i32, %nth_row: i32, %column: i32, %first: i32, %count: i32, %qo_indptr: !qo,
                                 %parts: !parts, %part_lse: !lse, %sinks: !floats, %out: !out, %lse: !lse) {
  %c0 = arith.constant 0 : i32
  %heads = mla.param "heads" : i32
  %query = arith.divui %nth_row, %heads : i32
  %head = arith.remui %nth_row, %heads : i32
  %queries, %group, %first_token, %first_part_token = func.call @queries_of(%seq, %qo_indptr)
      : (i32, !qo) -> (i32, i32, i32, i32)
  %is_query = arith.cmpi slt, %query, %queries : i32
  scf.if %is_query {
    %token = arith.addi %first_token, %query : i32
    %part_token = arith.addi %first_part_token, %query : i32
    %mean, %row_lse = func.call @merge(%part_token, %head, %column, %first, %count, %parts, %part_lse)
        : (i32, i32, i32, i32, i32, !parts, !lse) -> (!row, f32)
    %row = func.call @with_sink(%mean, %row_lse, %head, %sinks) : (!row, f32, i32, !floats) -> !row
    mla.store %row, %out[%group, %token, %head, %column] : !row -> !out[i32, i32, i32, i32]
    %has_lse = arith.cmpi eq, %column, %c0 : i32
    scf.if %has_lse {
      %given_lse = func.call @in_lse_form(%row_lse) : (f32) -> f32
      mla.store %given_lse, %lse[%group, %token, %head] : f32 -> !lse[i32, i32, i32]
    }
  }
  return
}

// As in results.mlir, for one row.
func.func private @in_lse_form(%lse: f32) -> f32 {
  %log2e = arith.constant 1.44269504 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %in_base2 = mla.param "lse_in_base2" : i1
  %empty_is_inf = mla.param "empty_lse_is_inf" : i1
  %base2 = arith.mulf %lse, %log2e : f32
  %based = arith.select %in_base2, %base2, %lse : f32
  %empty = arith.cmpf oeq, %lse, %minus_inf : f32
  %size = math.absf %lse : f32
  %marked = arith.select %empty, %size, %based : f32
  %result = arith.select %empty_is_inf, %marked, %based : f32
  return %result : f32
}

func.func private @merge(%token: i32, %head: i32, %column: i32, %first: i32, %count: i32, %parts: !parts,
                         %part_lse: !lse) -> (!row, f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %none = arith.constant -1 : i32
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %heads = mla.param "heads" : i32
  %height = mla.param "parts" : i32
  %scaled = mla.param "scaled_partials" : i1

  // All slots but the first follow one another.
  %slots = mla.size %parts[0] : !parts
  %first_slot = func.call @slot_of(%c0, %first, %slots) : (i32, i32, i32) -> i32
  %second_slot = func.call @slot_of(%c1, %first, %slots) : (i32, i32, i32) -> i32
  %before_second = arith.subi %second_slot, %c1 : i32
  %c0_p = mla.splat %c0 : !part_i32
  %none_p = mla.splat %none : !part_i32
  %count_p = mla.splat %count : !part_i32
  %first_slot_p = mla.splat %first_slot : !part_i32
  %before_second_p = mla.splat %before_second : !part_i32
  %weightless = mla.splat %minus_inf : !part_f32
  %zeros = mla.splat %zero : !row
  %row, %lse = scf.for %at = %c0 to %count step %height iter_args(%row1 = %zeros, %lse1 = %minus_inf)
      -> (!row, f32) : i32 {
    %part = mla.range %at : !part_i32
    %is_head = arith.cmpi eq, %part, %c0_p : !part_i32
    %exists = arith.cmpi slt, %part, %count_p : !part_i32
    %later_slot = arith.addi %before_second_p, %part : !part_i32
    %own_slot = arith.select %is_head, %first_slot_p, %later_slot : !part_i1, !part_i32
    %slot = arith.select %exists, %own_slot, %none_p : !part_i1, !part_i32
    mla.await_previous
    %values = mla.load %parts[%slot, %token, %head, %column] : !parts[!part_i32, i32, i32, i32] -> !values
    %stored_lse = mla.load %part_lse[%slot, %token, %head] : !lse[!part_i32, i32, i32] -> !part_f32
    %beside = arith.addi %heads, %head : i32
    %scales = mla.load %part_lse[%slot, %token, %beside] : !lse[!part_i32, i32, i32] -> !part_f32
    %own_lse = arith.select %exists, %stored_lse, %weightless : !part_i1, !part_f32
    %row2, %lse2 = scf.if %scaled -> (!row, f32) {
      %merged:2 = mla.split_reduce %values times %scales, %own_lse into %row1, %lse1 : !values, !part_f32, !row
      scf.yield %merged#0, %merged#1 : !row, f32
    } else {
      %merged:2 = mla.split_reduce %values, %own_lse into %row1, %lse1 : !values, !part_f32, !row
      scf.yield %merged#0, %merged#1 : !row, f32
    }
    scf.yield %row2, %lse2 : !row, f32
  }
  return %row, %lse : !row, f32
}

// A sink is the logit of one more row, whose value is 0.
func.func private @with_sink(%mean: !row, %lse: f32, %head: i32, %sinks: !floats) -> !row {
  %one = arith.constant 1.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %has_sinks = mla.param "has_sinks" : i1
  %row = scf.if %has_sinks -> !row {
    %sink = mla.load %sinks[%head] : !floats[i32] -> f32
    %finite_lse = arith.maxnumf %lse, %lowest : f32
    %above = arith.subf %sink, %finite_lse : f32
    %weight = math.exp %above : f32
    %all = arith.addf %one, %weight : f32
    %factor = arith.divf %one, %all : f32
    %factors = mla.splat %factor : !row
    %shrunk = arith.mulf %mean, %factors : !row
    scf.yield %shrunk : !row
  } else {
    scf.yield %mean : !row
  }
  return %row : !row
}

}

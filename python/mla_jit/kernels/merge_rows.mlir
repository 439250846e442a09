// Merges a few partials: a tile is `merge_rows` whole rows of one. The time is that of the trips to
// the cache, so four partials are loaded before any is used.

!row_i1 = tensor<?xi1, ["merge_rows"]>
!row_i32 = tensor<?xi32, ["merge_rows"]>
!row_f32 = tensor<?xf32, ["merge_rows"]>
!flags = tensor<?x?xi1, ["merge_rows", "v_width"]>
!values = tensor<?x?xf32, ["merge_rows", "v_width"]>
!qo = !mla.view<1, "qo_type">
!floats = !mla.view<1, f32>
!parts = !mla.view<4, "partial_type">
!out = !mla.view<4, "out_type">
!lse = !mla.view<3, f32>

// `merge_rows` is as many as leave room in registers for four partials.
module attributes {mla.params = {merge_rows = 16 : i32, fused = false}} {

func.func private @slot_of(i32, i32, i32) -> i32 attributes {mla.from = "work.mlir"}
func.func private @shape() -> (i32, i32) attributes {mla.from = "rows.mlir"}
func.func private @queries_of(i32, !qo) -> (i32, i32, i32, i32) attributes {mla.from = "rows.mlir"}
func.func private @split_rows(i32, i32) -> (!row_i32, !row_i32)
    attributes {mla.from = "rows.mlir", mla.with = {rows = "merge_rows"}}
func.func private @tokens(!row_i32, i32, i32) -> !row_i32
    attributes {mla.from = "rows.mlir", mla.with = {rows = "merge_rows"}}
func.func private @store_rows(!values, !row_f32, !row_f32, i32, !row_i32, !row_i32, !floats, !out, !lse)
    attributes {mla.from = "results.mlir", mla.with = {rows = "merge_rows"}}

// Makes some of the rows that a sequence has for a KV head. `first` and `count` are those of its workers.
func.func private @merge_rows(%seq: i32, %kv_head: i32, %first_row: i32, %end_row: i32, %first: i32, %count: i32,
                              %qo_indptr: !qo, %parts: !parts, %part_lse: !lse, %sinks: !floats, %out: !out,
                              %lse: !lse) {
  %merge_rows = mla.param "merge_rows" : i32
  %sharing, %tiles = func.call @shape() : () -> (i32, i32)
  %queries, %group, %first_token, %first_part_token = func.call @queries_of(%seq, %qo_indptr)
      : (i32, !qo) -> (i32, i32, i32, i32)
  %real_rows = arith.muli %queries, %sharing : i32
  %end = arith.minsi %end_row, %real_rows : i32
  scf.for %at = %first_row to %end step %merge_rows : i32 {
    %query, %head = func.call @split_rows(%kv_head, %at) : (i32, i32) -> (!row_i32, !row_i32)
    %token = func.call @tokens(%query, %queries, %first_token) : (!row_i32, i32, i32) -> !row_i32
    %part_token = func.call @tokens(%query, %queries, %first_part_token) : (!row_i32, i32, i32) -> !row_i32
    %sum, %norm, %row_lse = func.call @merge(%first, %count, %parts, %part_lse, %part_token, %head)
        : (i32, i32, !parts, !lse, !row_i32, !row_i32) -> (!values, !row_f32, !row_f32)
    func.call @store_rows(%sum, %norm, %row_lse, %group, %token, %head, %sinks, %out, %lse)
        : (!values, !row_f32, !row_f32, i32, !row_i32, !row_i32, !floats, !out, !lse) -> ()
  }
  return
}

// The rows' weighted sum, the factor that makes it their mean, and their lse. Rows that saw nothing get 0 and -inf.
func.func private @merge(%first: i32, %count: i32, %parts: !parts, %part_lse: !lse, %token: !row_i32, %head: !row_i32)
    -> (!values, !row_f32, !row_f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %no_values = mla.splat %zero : !values
  %zero_r = mla.splat %zero : !row_f32
  %lowest_r = mla.splat %lowest : !row_f32
  %top, %total, %sum = scf.for %a = %c0 to %count step %c4
      iter_args(%top0 = %lowest_r, %total0 = %zero_r, %sum0 = %no_values) -> (!row_f32, !row_f32, !values) : i32 {
    %b = arith.addi %a, %c1 : i32
    %c = arith.addi %b, %c1 : i32
    %d = arith.addi %c, %c1 : i32
    %fused = mla.param "fused" : i1
    scf.if %fused {
    } else {
      mla.await_previous
    }
    %values_a, %scale_a, %lse_a = func.call @partial(%a, %first, %count, %parts, %part_lse, %token, %head)
        : (i32, i32, i32, !parts, !lse, !row_i32, !row_i32) -> (!values, !row_f32, !row_f32)
    %values_b, %scale_b, %lse_b = func.call @partial(%b, %first, %count, %parts, %part_lse, %token, %head)
        : (i32, i32, i32, !parts, !lse, !row_i32, !row_i32) -> (!values, !row_f32, !row_f32)
    %values_c, %scale_c, %lse_c = func.call @partial(%c, %first, %count, %parts, %part_lse, %token, %head)
        : (i32, i32, i32, !parts, !lse, !row_i32, !row_i32) -> (!values, !row_f32, !row_f32)
    %values_d, %scale_d, %lse_d = func.call @partial(%d, %first, %count, %parts, %part_lse, %token, %head)
        : (i32, i32, i32, !parts, !lse, !row_i32, !row_i32) -> (!values, !row_f32, !row_f32)
    %top_ab = arith.maxnumf %lse_a, %lse_b : !row_f32
    %top_cd = arith.maxnumf %lse_c, %lse_d : !row_f32
    %top_new = arith.maxnumf %top_ab, %top_cd : !row_f32
    %top1 = arith.maxnumf %top0, %top_new : !row_f32

    %shrink = func.call @weight(%top0, %top1) : (!row_f32, !row_f32) -> !row_f32
    %total1 = arith.mulf %total0, %shrink : !row_f32
    %sum1 = func.call @times(%sum0, %shrink) : (!values, !row_f32) -> !values
    // The one that always exists comes last, so that branches keep every use behind the loads.
    %total2, %sum2 = func.call @add(%d, %count, %total1, %sum1, %values_d, %scale_d, %lse_d, %top1)
        : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32, !row_f32) -> (!row_f32, !values)
    %total3, %sum3 = func.call @add(%c, %count, %total2, %sum2, %values_c, %scale_c, %lse_c, %top1)
        : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32, !row_f32) -> (!row_f32, !values)
    %total4, %sum4 = func.call @add(%b, %count, %total3, %sum3, %values_b, %scale_b, %lse_b, %top1)
        : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32, !row_f32) -> (!row_f32, !values)
    %total5, %sum5 = func.call @add(%a, %count, %total4, %sum4, %values_a, %scale_a, %lse_a, %top1)
        : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32, !row_f32) -> (!row_f32, !values)
    scf.yield %top1, %total5, %sum5 : !row_f32, !row_f32, !values
  }
  %one = arith.constant 1.0 : f32
  %one_r = mla.splat %one : !row_f32
  %inverse = arith.divf %one_r, %total fastmath<afn> : !row_f32
  %empty = arith.cmpf oeq, %total, %zero_r : !row_f32
  %norm = arith.select %empty, %zero_r, %inverse : !row_i1, !row_f32
  %log_total = math.log %total : !row_f32
  %lse = arith.addf %top, %log_total : !row_f32
  return %sum, %norm, %lse : !values, !row_f32, !row_f32
}

// Past the last partial: zeros with the lse -inf, from a slot outside the views.
func.func private @partial(%nth: i32, %first: i32, %count: i32, %parts: !parts, %part_lse: !lse,
                           %token: !row_i32, %head: !row_i32) -> (!values, !row_f32, !row_f32) {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %heads = mla.param "heads" : i32
  %scaled = mla.param "scaled_partials" : i1
  %none = arith.constant -1 : i32
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %exists = arith.cmpi slt, %nth, %count : i32
  %slots = mla.size %parts[0] : !parts
  %own_slot = func.call @slot_of(%nth, %first, %slots) : (i32, i32, i32) -> i32
  %slot = arith.select %exists, %own_slot, %none : i32
  %values = mla.load %parts[%slot, %token, %head, %c0] : !parts[i32, !row_i32, !row_i32, i32] -> !values
  %stored_lse = mla.load %part_lse[%slot, %token, %head] : !lse[i32, !row_i32, !row_i32] -> !row_f32
  %heads_r = mla.splat %heads : !row_i32
  %beside = arith.addi %heads_r, %head : !row_i32
  %stored_scale = mla.load %part_lse[%slot, %token, %beside] : !lse[i32, !row_i32, !row_i32] -> !row_f32
  %one_r = mla.splat %one : !row_f32
  %scale = arith.select %scaled, %stored_scale, %one_r : !row_f32
  %shift = arith.select %exists, %zero, %minus_inf : f32
  %shift_r = mla.splat %shift : !row_f32
  %lse = arith.addf %stored_lse, %shift_r : !row_f32
  return %values, %scale, %lse : !values, !row_f32, !row_f32
}

// A partial whose lse is -inf is left out, even if it holds NaN.
func.func private @add(%nth: i32, %count: i32, %total: !row_f32, %sum: !values, %values: !values, %scale: !row_f32,
                       %lse: !row_f32, %top: !row_f32) -> (!row_f32, !values) {
  %minus_inf = arith.constant 0xFF800000 : f32
  %exists = arith.cmpi slt, %nth, %count : i32
  %new_total, %new_sum = scf.if %exists -> (!row_f32, !values) {
    %weight = func.call @weight(%lse, %top) : (!row_f32, !row_f32) -> !row_f32
    %factor = arith.mulf %weight, %scale : !row_f32
    %factors = mla.broadcast %factor along 1 : !row_f32 to !values
    %weightless = mla.splat %minus_inf : !row_f32
    %absent = arith.cmpf oeq, %lse, %weightless : !row_f32
    %absent_v = mla.broadcast %absent along 1 : !row_i1 to !flags
    %more_total = arith.addf %total, %weight : !row_f32
    %added = math.fma %values, %factors, %sum : !values
    %more_sum = arith.select %absent_v, %sum, %added : !flags, !values
    scf.yield %more_total, %more_sum : !row_f32, !values
  } else {
    scf.yield %total, %sum : !row_f32, !values
  }
  return %new_total, %new_sum : !row_f32, !values
}

func.func private @weight(%lse: !row_f32, %top: !row_f32) -> !row_f32 {
  %below = arith.subf %lse, %top : !row_f32
  %weight = math.exp %below : !row_f32
  return %weight : !row_f32
}

func.func private @times(%values: !values, %factor: !row_f32) -> !values {
  %factors = mla.broadcast %factor along 1 : !row_f32 to !values
  %result = arith.mulf %values, %factors : !values
  return %result : !values
}

}

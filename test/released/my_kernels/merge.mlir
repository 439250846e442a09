// Merges a sequence's partials within decode.mlir's own launch, in place of reduce.mlir.
//
// Each program that has stored a partial counts itself in, and the last merges
// them all, always in the same order. One program does what reduce.mlir spreads
// over many, so this suits sequences of few partials. Its time is that of its
// trips to the cache, so it loads four partials before it uses any.

!row_i1 = tensor<?xi1, ["merge_rows"]>
!row_i32 = tensor<?xi32, ["merge_rows"]>
!row_f32 = tensor<?xf32, ["merge_rows"]>
!values = tensor<?x512xf32, ["merge_rows"]>
!ints = !mla.view<1, i32>
!parts = !mla.view<4, "partial_type">
!part_lse = !mla.view<3, f32>
!out = !mla.view<3, "out_type">
!lse = !mla.view<2, f32>

module attributes {mla.params = {
  heads = 16 : i32, out_type = bf16, partial_type = bf16, rows = 16 : i32,
  // The rows that are merged at a time: as many as leave room in registers for four partials.
  merge_rows = 16 : i32
}} {

func.func private @workers_of(i32, i32, !ints, i32, i32, i32) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @slot_of(i32, i32, i32) -> i32 attributes {mla.from = "work.mlir"}
func.func private @queries_of(i32, !mla.ptr, i32) -> (i32, i32, i32) attributes {mla.from = "work.mlir"}

// Only a worker's first and last sequence can be cut. Both wait until its work is done, which
// leaves all the registers to the merge.
func.func private @merge_if_last(
    %first_seq: i32, %end_seq: i32, %row_tile: i32, %row_tiles: i32, %counters: !ints,
    %parts: !parts, %part_lse: !part_lse, %out: !out, %lse: !lse,
    %qo_indptr: !mla.ptr, %starts: !ints, %workers: i32, %splits: i32, %grain: i32, %batch: i32) {
  %c1 = arith.constant 1 : i32
  %last_seq = arith.subi %end_seq, %c1 : i32
  %apart = arith.subi %last_seq, %first_seq : i32
  %step = arith.maxsi %apart, %c1 : i32
  scf.for %seq = %first_seq to %end_seq step %step : i32 {
    %first_token, %queries, %first_part_token = func.call @queries_of(%seq, %qo_indptr, %batch) : (i32, !mla.ptr, i32) -> (i32, i32, i32)
    %first, %count = func.call @workers_of(%seq, %workers, %starts, %batch, %splits, %grain) : (i32, i32, !ints, i32, i32, i32) -> (i32, i32)
    %is_cut = arith.cmpi sgt, %count, %c1 : i32
    scf.if %is_cut {
      // There is a counter for each program. A sequence uses those of its first worker.
      %first_counter = arith.muli %first, %row_tiles : i32
      %counter = arith.addi %first_counter, %row_tile : i32
      %last = mla.arrive %counters[%counter] of %count : !ints
      scf.if %last {
        func.call @merge_tile(%row_tile, %first_token, %queries, %first_part_token, %first, %count, %workers, %parts, %part_lse, %out, %lse)
            : (i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) -> ()
      }
    }
  }
  return
}

func.func private @merge_tile(%row_tile: i32, %first_token: i32, %queries: i32, %first_part_token: i32, %first: i32, %count: i32,
                              %workers: i32, %parts: !parts, %part_lse: !part_lse, %out: !out, %lse: !lse) {
  %c0 = arith.constant 0 : i32
  %none = arith.constant -1 : i32
  %heads = mla.param "heads" : i32
  %rows = mla.param "rows" : i32
  %merge_rows = mla.param "merge_rows" : i32
  %first_row = arith.muli %row_tile, %rows : i32
  %end_row = arith.addi %first_row, %rows : i32
  %real_rows = arith.muli %queries, %heads : i32
  %end = arith.minsi %end_row, %real_rows : i32
  scf.for %at = %first_row to %end step %merge_rows : i32 {
    %row = mla.range %at : !row_i32
    %end_r = mla.splat %end : !row_i32
    %none_r = mla.splat %none : !row_i32
    %heads_r = mla.splat %heads : !row_i32
    %first_token_r = mla.splat %first_token : !row_i32
    %first_part_token_r = mla.splat %first_part_token : !row_i32
    %query = arith.divui %row, %heads_r : !row_i32
    %token = arith.addi %first_token_r, %query : !row_i32
    %part_token = arith.addi %first_part_token_r, %query : !row_i32
    %any_head = arith.remui %row, %heads_r : !row_i32
    %real = arith.cmpi slt, %row, %end_r : !row_i32
    %head = arith.select %real, %any_head, %none_r : !row_i1, !row_i32
    %merged, %merged_lse = func.call @merge(%first, %count, %workers, %parts, %part_lse, %part_token, %head) : (i32, i32, i32, !parts, !part_lse, !row_i32, !row_i32) -> (!values, !row_f32)
    mla.store %merged, %out[%token, %head, %c0] : !values -> !out[!row_i32, !row_i32, i32]
    mla.store %merged_lse, %lse[%token, %head] : !row_f32 -> !lse[!row_i32, !row_i32]
  }
  return
}

// Rows that saw nothing give 0 with the lse -inf.
func.func private @merge(%first: i32, %count: i32, %workers: i32, %parts: !parts, %part_lse: !part_lse,
                         %token: !row_i32, %head: !row_i32) -> (!values, !row_f32) {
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
    %values_a, %lse_a = func.call @partial(%a, %first, %count, %workers, %parts, %part_lse, %token, %head) : (i32, i32, i32, i32, !parts, !part_lse, !row_i32, !row_i32) -> (!values, !row_f32)
    %values_b, %lse_b = func.call @partial(%b, %first, %count, %workers, %parts, %part_lse, %token, %head) : (i32, i32, i32, i32, !parts, !part_lse, !row_i32, !row_i32) -> (!values, !row_f32)
    %values_c, %lse_c = func.call @partial(%c, %first, %count, %workers, %parts, %part_lse, %token, %head) : (i32, i32, i32, i32, !parts, !part_lse, !row_i32, !row_i32) -> (!values, !row_f32)
    %values_d, %lse_d = func.call @partial(%d, %first, %count, %workers, %parts, %part_lse, %token, %head) : (i32, i32, i32, i32, !parts, !part_lse, !row_i32, !row_i32) -> (!values, !row_f32)
    %top_ab = arith.maxnumf %lse_a, %lse_b : !row_f32
    %top_cd = arith.maxnumf %lse_c, %lse_d : !row_f32
    %top_new = arith.maxnumf %top_ab, %top_cd : !row_f32
    %top1 = arith.maxnumf %top0, %top_new : !row_f32

    %shrink = func.call @weight(%top0, %top1) : (!row_f32, !row_f32) -> !row_f32
    %total1 = arith.mulf %total0, %shrink : !row_f32
    %sum1 = func.call @times(%sum0, %shrink) : (!values, !row_f32) -> !values
    // The one that always exists comes last, so that branches keep every use behind the loads.
    %total2, %sum2 = func.call @add(%d, %count, %total1, %sum1, %values_d, %lse_d, %top1) : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32) -> (!row_f32, !values)
    %total3, %sum3 = func.call @add(%c, %count, %total2, %sum2, %values_c, %lse_c, %top1) : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32) -> (!row_f32, !values)
    %total4, %sum4 = func.call @add(%b, %count, %total3, %sum3, %values_b, %lse_b, %top1) : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32) -> (!row_f32, !values)
    %total5, %sum5 = func.call @add(%a, %count, %total4, %sum4, %values_a, %lse_a, %top1) : (i32, i32, !row_f32, !values, !values, !row_f32, !row_f32) -> (!row_f32, !values)
    scf.yield %top1, %total5, %sum5 : !row_f32, !row_f32, !values
  }
  %one = arith.constant 1.0 : f32
  %one_r = mla.splat %one : !row_f32
  %inverse = arith.divf %one_r, %total fastmath<afn> : !row_f32
  %empty = arith.cmpf oeq, %total, %zero_r : !row_f32
  %norm = arith.select %empty, %zero_r, %inverse : !row_i1, !row_f32
  %mean = func.call @times(%sum, %norm) : (!values, !row_f32) -> !values
  %log_total = math.log %total : !row_f32
  %lse = arith.addf %top, %log_total : !row_f32
  return %mean, %lse : !values, !row_f32
}

// Past the last partial: zeros with the lse -inf, from a slot outside the views.
func.func private @partial(%nth: i32, %first: i32, %count: i32, %workers: i32, %parts: !parts, %part_lse: !part_lse,
                           %token: !row_i32, %head: !row_i32) -> (!values, !row_f32) {
  %c0 = arith.constant 0 : i32
  %none = arith.constant -1 : i32
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %exists = arith.cmpi slt, %nth, %count : i32
  %own_slot = func.call @slot_of(%nth, %first, %workers) : (i32, i32, i32) -> i32
  %slot = arith.select %exists, %own_slot, %none : i32
  %stored_lse = mla.load %part_lse[%slot, %token, %head] : !part_lse[i32, !row_i32, !row_i32] -> !row_f32
  %values = mla.load %parts[%slot, %token, %head, %c0] : !parts[i32, !row_i32, !row_i32, i32] -> !values
  %shift = arith.select %exists, %zero, %minus_inf : f32
  %shift_r = mla.splat %shift : !row_f32
  %lse = arith.addf %stored_lse, %shift_r : !row_f32
  return %values, %lse : !values, !row_f32
}

func.func private @add(%nth: i32, %count: i32, %total: !row_f32, %sum: !values, %values: !values, %lse: !row_f32,
                       %top: !row_f32) -> (!row_f32, !values) {
  %exists = arith.cmpi slt, %nth, %count : i32
  %new_total, %new_sum = scf.if %exists -> (!row_f32, !values) {
    %weight = func.call @weight(%lse, %top) : (!row_f32, !row_f32) -> !row_f32
    %weights = mla.broadcast %weight along 1 : !row_f32 to !values
    %more_total = arith.addf %total, %weight : !row_f32
    %more_sum = math.fma %values, %weights, %sum : !values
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

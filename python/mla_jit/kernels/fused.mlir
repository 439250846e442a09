// Merges a sequence's partials within decode.mlir's own launch, in place of reduce.mlir.
//
// Each program that has stored a partial counts itself in, and the last merges
// them all, always in the same order. One program does what reduce.mlir spreads
// over many, so this suits sequences of few partials.

!ints = !mla.view<1, i32>
!parts = !mla.view<4, "partial_type">
!part_lse = !mla.view<3, f32>
!out = !mla.view<3, "out_type">
!lse = !mla.view<2, f32>

module attributes {mla.params = {heads = 16 : i32, rows = 16 : i32}} {

func.func private @workers_of(i32, i32, !ints, i32, i32, i32) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @queries_of(i32, !mla.ptr, i32) -> (i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @merge_rows(i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) attributes {mla.from = "merge_rows.mlir"}

// Only a worker's first and last sequence can be cut. Both wait until its work is done, which
// leaves all the registers to the merge.
func.func private @merge_if_last(
    %first_seq: i32, %end_seq: i32, %row_tile: i32, %row_tiles: i32, %counters: !ints,
    %parts: !parts, %part_lse: !part_lse, %out: !out, %lse: !lse,
    %qo_indptr: !mla.ptr, %starts: !ints, %workers: i32, %splits: i32, %grain: i32, %batch: i32) {
  %c1 = arith.constant 1 : i32
  %heads = mla.param "heads" : i32
  %rows = mla.param "rows" : i32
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
        %first_row = arith.muli %row_tile, %rows : i32
        %end_row = arith.addi %first_row, %rows : i32
        %real_rows = arith.muli %queries, %heads : i32
        %end = arith.minsi %end_row, %real_rows : i32
        func.call @merge_rows(%first_row, %end, %first_token, %first_part_token, %first, %count, %workers, %parts, %part_lse, %out, %lse)
            : (i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) -> ()
      }
    }
  }
  return
}

}

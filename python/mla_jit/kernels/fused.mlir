// Merges a sequence's partials within decode.mlir's own launch, in place of reduce.mlir.
//
// Each program that has stored a partial counts itself in, and the last merges them all, always in the same order.
// One program does what reduce.mlir spreads over many, so this suits sequences of few partials.

!counters = !mla.view<1, i32>
!qo = !mla.view<1, "qo_type">
!starts = !mla.view<1, "starts_type">
!floats = !mla.view<1, f32>
!parts = !mla.view<4, "partial_type">
!out = !mla.view<4, "out_type">
!lse = !mla.view<3, f32>

module {

func.func private @workers_of(i32, i32, !starts) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @shape() -> (i32, i32) attributes {mla.from = "rows.mlir"}
func.func private @own_tile() -> (i32, i32, i32) attributes {mla.from = "rows.mlir"}
func.func private @merge_rows(i32, i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse)
    attributes {mla.from = "merge_rows.mlir"}

// Only a worker's first and last sequence can be cut. Both wait until its work is done, which leaves all the
// registers to the merge.
func.func private @merge_if_last(%first_seq: i32, %end_seq: i32, %counters: !counters, %qo_indptr: !qo,
                                 %starts: !starts, %parts: !parts, %part_lse: !lse, %sinks: !floats, %out: !out,
                                 %lse: !lse) {
  %c1 = arith.constant 1 : i32
  %rows = mla.param "rows" : i32
  %kv_heads = mla.param "kv_heads" : i32
  %slots = mla.size %parts[0] : !parts
  %sharing, %tiles = func.call @shape() : () -> (i32, i32)
  %worker, %kv_head, %first_row = func.call @own_tile() : () -> (i32, i32, i32)
  %programs_of_worker = arith.muli %tiles, %kv_heads : i32
  %first_tile = arith.muli %kv_head, %tiles : i32
  %tile = arith.divui %first_row, %rows : i32
  %nth_program = arith.addi %first_tile, %tile : i32
  %last_seq = arith.subi %end_seq, %c1 : i32
  %apart = arith.subi %last_seq, %first_seq : i32
  %step = arith.maxsi %apart, %c1 : i32
  scf.for %seq = %first_seq to %end_seq step %step : i32 {
    %first, %count = func.call @workers_of(%seq, %slots, %starts) : (i32, i32, !starts) -> (i32, i32)
    %is_cut = arith.cmpi sgt, %count, %c1 : i32
    scf.if %is_cut {
      // There is a counter for each program. A sequence uses those of its first worker.
      %first_counter = arith.muli %first, %programs_of_worker : i32
      %counter = arith.addi %first_counter, %nth_program : i32
      %last = mla.arrive %counters[%counter] of %count : !counters
      scf.if %last {
        %end_row = arith.addi %first_row, %rows : i32
        func.call @merge_rows(%seq, %kv_head, %first_row, %end_row, %first, %count, %qo_indptr, %parts, %part_lse,
                              %sinks, %out, %lse)
            : (i32, i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
      }
    }
  }
  return
}

}

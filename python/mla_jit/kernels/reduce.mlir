// Merges the partial rows that decode.mlir left, by their log-sum-exp.
//
// The host does not know how many partials a sequence has. So each cut between
// two workers has programs of its own, one for every `merge_rows` rows: a
// sequence that is cut more often gets more programs, and they take taller and
// narrower tiles. Each program then loads about one tile, whatever the lengths.

!ints = !mla.view<1, i32>
!parts = !mla.view<4, "partial_type">
!part_lse = !mla.view<3, f32>
!out = !mla.view<3, "out_type">
!lse = !mla.view<2, f32>

module attributes {mla.params = {
  heads = 16 : i32, out_type = bf16, partial_type = bf16, awaits = true,
  // The schedule: the tile for up to `parts` partials, and those for fewer and for more.
  merge_rows = 4 : i32, warps = 4 : i32, parts = 32 : i32, columns = 256 : i32,
  few_parts = 8 : i32, few_columns = 512 : i32, many_parts = 128 : i32, many_columns = 64 : i32
}} {

func.func private @cut_after(i32, i32, !ints, i32, i32, i32) -> (i32, i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @queries_of(i32, !mla.ptr, i32) -> (i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @merge_rows(i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) attributes {mla.from = "merge_rows.mlir"}
func.func private @merge_columns(i32, i32, i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) attributes {mla.from = "merge_columns.mlir"}
func.func private @merge_few(i32, i32, i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) attributes {
    mla.from = "merge_columns.mlir", mla.name = "merge_columns", mla.with = {parts = "few_parts", columns = "few_columns"}}
func.func private @merge_many(i32, i32, i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) attributes {
    mla.from = "merge_columns.mlir", mla.name = "merge_columns", mla.with = {parts = "many_parts", columns = "many_columns"}}

// The arguments mean what decode.mlir's do.
func.func @reduce(
    %out_base: !mla.ptr, %out_token_stride: i32, %out_head_stride: i32,
    %lse_base: !mla.ptr, %lse_token_stride: i32, %lse_tokens: i32,
    %parts_base: !mla.ptr, %parts_slot_stride: i32, %parts_token_stride: i32, %parts_head_stride: i32,
    %part_lse_base: !mla.ptr, %part_lse_slot_stride: i32, %part_lse_token_stride: i32,
    %part_slots: i32, %part_tokens: i32,
    %qo_indptr: !mla.ptr, %starts_base: !mla.ptr, %workers: i32, %splits: i32, %grain: i32,
    %batch: i32, %q_tokens: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c512 = arith.constant 512 : i32
  %heads = mla.param "heads" : i32
  %q_len = mla.param "q_len" : i32
  %merge_rows = mla.param "merge_rows" : i32
  %few_parts = mla.param "few_parts" : i32
  %some_parts = mla.param "parts" : i32
  %scaled = mla.param "scaled_partials" : i1

  %scale_rows = arith.extui %scaled : i1 to i32
  %lse_columns = arith.shli %heads, %scale_rows : i32
  %bounds = arith.addi %batch, %c1 : i32
  %starts = mla.view %starts_base[%bounds] : !ints
  %parts = mla.view %parts_base[%part_slots, %part_tokens, %heads, %c512] strides [%parts_slot_stride, %parts_token_stride, %parts_head_stride] : !parts
  %part_lse = mla.view %part_lse_base[%part_slots, %part_tokens, %lse_columns] strides [%part_lse_slot_stride, %part_lse_token_stride] : !part_lse
  %out = mla.view %out_base[%q_tokens, %heads, %c512] strides [%out_token_stride, %out_head_stride] : !out
  %lse = mla.view %lse_base[%lse_tokens, %heads] strides [%lse_token_stride] : !lse

  %all_rows = arith.muli %q_len, %heads : i32
  %row_tiles = arith.ceildivui %all_rows, %merge_rows : i32
  %program = mla.program_id 0
  %worker = arith.divui %program, %row_tiles : i32
  %row_tile = arith.remui %program, %row_tiles : i32
  // decode.mlir only reads `starts` and `qo_indptr`, so this overlaps it.
  %seq, %first, %count, %cuts = func.call @cut_after(%worker, %workers, %starts, %batch, %splits, %grain) : (i32, i32, !ints, i32, i32, i32) -> (i32, i32, i32, i32)
  %token, %queries, %part_token = func.call @queries_of(%seq, %qo_indptr, %batch) : (i32, !mla.ptr, i32) -> (i32, i32, i32)
  %cut = arith.subi %worker, %first : i32
  %from = arith.muli %row_tile, %merge_rows : i32
  %past_tile = arith.addi %from, %merge_rows : i32
  %real_rows = arith.muli %queries, %heads : i32
  %to = arith.minsi %past_tile, %real_rows : i32

  %is_short = arith.cmpi sle, %count, %c4 : i32
  scf.if %is_short {
    %is_cut = arith.cmpi sgt, %count, %c0 : i32
    %is_first_cut = arith.cmpi eq, %cut, %c0 : i32
    %merges = arith.andi %is_cut, %is_first_cut : i1
    scf.if %merges {
      func.call @merge_rows(%from, %to, %token, %part_token, %first, %count, %workers, %parts, %part_lse, %out, %lse)
          : (i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) -> ()
    }
  } else {
    %are_few = arith.cmpi sle, %count, %few_parts : i32
    %are_many = arith.cmpi sgt, %count, %some_parts : i32
    scf.if %are_few {
      func.call @merge_few(%cut, %cuts, %from, %to, %token, %part_token, %first, %count, %workers, %parts, %part_lse, %out, %lse)
          : (i32, i32, i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) -> ()
    } else {
      scf.if %are_many {
        func.call @merge_many(%cut, %cuts, %from, %to, %token, %part_token, %first, %count, %workers, %parts, %part_lse, %out, %lse)
            : (i32, i32, i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) -> ()
      } else {
        func.call @merge_columns(%cut, %cuts, %from, %to, %token, %part_token, %first, %count, %workers, %parts, %part_lse, %out, %lse)
            : (i32, i32, i32, i32, i32, i32, i32, i32, i32, !parts, !part_lse, !out, !lse) -> ()
      }
    }
  }

  // Even with nothing to merge, this kernel must not end before decode.mlir does.
  %is_first = arith.cmpi eq, %program, %c0 : i32
  scf.if %is_first {
    mla.await_previous
  }
  return
}

}

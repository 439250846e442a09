// Merges the partial rows that decode.mlir left, by their log-sum-exp.
//
// A program makes `columns` values of one row, from `parts` partials at a time.
// Grid axis 0 counts (sequence, query, head, run of columns), last fastest.

!part_i1 = tensor<?xi1, ["parts"]>
!part_i32 = tensor<?xi32, ["parts"]>
!part_f32 = tensor<?xf32, ["parts"]>
!parts = tensor<?x?xf32, ["parts", "columns"]>
!row = tensor<?xf32, ["columns"]>
!ints = !mla.view<1, i32>

module attributes {mla.params = {
  heads = 16 : i32, out_type = bf16, partial_type = bf16,
  // The schedule.
  parts = 8 : i32, columns = 256 : i32, warps = 1 : i32
}} {

func.func private @cut_sequence(i32, i32, !ints, i32, i32) -> (i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @queries_of(i32, !mla.ptr, i32) -> (i32, i32, i32) attributes {mla.from = "work.mlir"}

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
  %c512 = arith.constant 512 : i32
  %none = arith.constant -1 : i32
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %heads = mla.param "heads" : i32
  %q_len = mla.param "q_len" : i32
  %parts = mla.param "parts" : i32
  %columns = mla.param "columns" : i32
  %balanced = mla.param "balanced" : i1

  %program = mla.program_id 0
  %runs = arith.divui %c512, %columns : i32
  %run = arith.remui %program, %runs : i32
  %column = arith.muli %run, %columns : i32
  %nth_row = arith.divui %program, %runs : i32
  %head = arith.remui %nth_row, %heads : i32
  %nth_token = arith.divui %nth_row, %heads : i32
  %query = arith.remui %nth_token, %q_len : i32
  %nth = arith.divui %nth_token, %q_len : i32

  // Partial i is in slot first + i, except that the very first is in first_slot.
  %seq, %first, %first_slot, %count = scf.if %balanced -> (i32, i32, i32, i32) {
    // decode.mlir only reads `starts`, so this overlaps it.
    %bounds = arith.addi %batch, %c1 : i32
    %starts = mla.view %starts_base[%bounds] : !ints
    %cut, %worker, %partials = func.call @cut_sequence(%nth, %workers, %starts, %batch, %grain) : (i32, i32, !ints, i32, i32) -> (i32, i32, i32)
    %second_slot = arith.addi %workers, %worker : i32
    scf.yield %cut, %worker, %second_slot, %partials : i32, i32, i32, i32
  } else {
    scf.yield %nth, %c0, %c0, %splits : i32, i32, i32, i32
  }
  %first_token, %queries, %first_part_token = func.call @queries_of(%seq, %qo_indptr, %batch) : (i32, !mla.ptr, i32) -> (i32, i32, i32)
  %token = arith.addi %first_token, %query : i32
  %part_token = arith.addi %first_part_token, %query : i32
  %is_cut = arith.cmpi sgt, %count, %c0 : i32
  %is_query = arith.cmpi slt, %query, %queries : i32
  %needed = arith.andi %is_cut, %is_query : i1

  scf.if %needed {
    %parts_view = mla.view %parts_base[%part_slots, %part_tokens, %heads, %c512] strides [%parts_slot_stride, %parts_token_stride, %parts_head_stride] : !mla.view<4, "partial_type">
    %part_lse_view = mla.view %part_lse_base[%part_slots, %part_tokens, %heads] strides [%part_lse_slot_stride, %part_lse_token_stride] : !mla.view<3, f32>
    %c0_p = mla.splat %c0 : !part_i32
    %none_p = mla.splat %none : !part_i32
    %count_p = mla.splat %count : !part_i32
    %first_p = mla.splat %first : !part_i32
    %first_slot_p = mla.splat %first_slot : !part_i32
    %weightless = mla.splat %minus_inf : !part_f32
    %zeros = mla.splat %zero : !row
    %row, %lse = scf.for %at = %c0 to %count step %parts iter_args(%row1 = %zeros, %lse1 = %minus_inf) -> (!row, f32) : i32 {
      %part = mla.range %at : !part_i32
      %is_head = arith.cmpi eq, %part, %c0_p : !part_i32
      %exists = arith.cmpi slt, %part, %count_p : !part_i32
      %later_slot = arith.addi %first_p, %part : !part_i32
      %own_slot = arith.select %is_head, %first_slot_p, %later_slot : !part_i1, !part_i32
      %slot = arith.select %exists, %own_slot, %none_p : !part_i1, !part_i32
      mla.await_previous
      %values = mla.load %parts_view[%slot, %part_token, %head, %column] : !mla.view<4, "partial_type">[!part_i32, i32, i32, i32] -> !parts
      %stored_lse = mla.load %part_lse_view[%slot, %part_token, %head] : !mla.view<3, f32>[!part_i32, i32, i32] -> !part_f32
      %part_lse = arith.select %exists, %stored_lse, %weightless : !part_i1, !part_f32
      %row2, %lse2 = mla.split_reduce %values, %part_lse into %row1, %lse1 : !parts, !part_f32, !row
      scf.yield %row2, %lse2 : !row, f32
    }
    %out_view = mla.view %out_base[%q_tokens, %heads, %c512] strides [%out_token_stride, %out_head_stride] : !mla.view<3, "out_type">
    mla.store %row, %out_view[%token, %head, %column] : !row -> !mla.view<3, "out_type">[i32, i32, i32]
    %has_lse = arith.cmpi eq, %run, %c0 : i32
    scf.if %has_lse {
      %lse_view = mla.view %lse_base[%lse_tokens, %heads] strides [%lse_token_stride] : !mla.view<2, f32>
      mla.store %lse, %lse_view[%token, %head] : f32 -> !mla.view<2, f32>[i32, i32]
    }
  } else {
    // Even with nothing to merge, this kernel must not end before decode.mlir does.
    %is_first = arith.cmpi eq, %program, %c0 : i32
    scf.if %is_first {
      mla.await_previous
    }
  }
  return
}

}

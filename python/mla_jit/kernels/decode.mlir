// Split-KV MLA decode: out = softmax(scale * Q K^T) V, where a cached row is K and its first values are V.
//
// A program takes one tile of query rows (a row is a token and a head) through the items that work.mlir deals to it.
// An item is a range of one sequence's rows: those of `kv` from the window's start on, and then those of `extra`.
// It leaves final rows, or partial ones for reduce.mlir or fused.mlir.

!row_i32 = tensor<?xi32, ["rows"]>
!row = tensor<?xf32, ["rows"]>
!kv_i32 = tensor<?xi32, ["tile"]>
!q = tensor<?x?xf32, ["rows", "width"]>
!k = tensor<?x?xf32, ["tile", "width"]>
!v = tensor<?x?xf32, ["tile", "v_width"]>
!scores = tensor<?x?xf32, ["rows", "tile"]>
!acc = tensor<?x?xf32, ["rows", "v_width"]>
!queries = !mla.rows<3, "q_record">
!kv = !mla.rows<3, "record">
!indptr = !mla.view<1, "indptr_type">
!lens = !mla.view<1, "lens_type">
!list = !mla.view<2, "list_type">
!extra = !mla.rows<3, "extra_record">
!extra_indptr = !mla.view<1, "extra_indptr_type">
!extra_lens = !mla.view<1, "extra_lens_type">
!extra_list = !mla.view<2, "extra_list_type">
!qo = !mla.view<1, "qo_type">
!starts = !mla.view<1, "starts_type">
!floats = !mla.view<1, f32>
!out = !mla.view<4, "out_type">
!parts = !mla.view<4, "partial_type">
!lse = !mla.view<3, f32>
// The second cache has parameters of its own, and neither a window nor a causal mask.
#extra = {record = "extra_record", page_size = "extra_page_size", entry_tokens = "extra_entry_tokens",
          indexed = "extra_indexed", tabled = "extra_tabled", has_lengths = "extra_has_lengths",
          indptr_type = "extra_indptr_type", lens_type = "extra_lens_type", list_type = "extra_list_type",
          scale_in_memory = "extra_scale_in_memory", window = "no_window", causal = "never"}

// The imported files declare the problem's other parameters. When `fused`, the partials are merged in this launch.
module attributes {mla.interface = 2 : i32, mla.params = {
  has_extra = false, no_window = 0 : i32, never = false,
  rows = 16 : i32, tile = 32 : i32, warps = 4 : i32, stages = 3 : i32, fused = false, fp8_products = false
}} {

func.func private @own_rows() -> (i32, i32, !row_i32, !row_i32) attributes {mla.from = "rows.mlir"}
func.func private @tokens_of(i32, !qo) -> (i1, i32, i32, !row_i32, !row_i32) attributes {mla.from = "rows.mlir"}
func.func private @turns_of(i32, i32, !starts) -> (i32, i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @sequence_of(i32, i32, i32, !starts) -> i32 attributes {mla.from = "work.mlir"}
func.func private @item(i32, i32, i32, i32, i32, i32, i32, !starts) -> (i32, i32, i1, i32)
    attributes {mla.from = "work.mlir"}
func.func private @entries_of(i32, !kv, !indptr, !lens, !list) -> (i32, i32) attributes {mla.from = "pages.mlir"}
func.func private @locate(!kv_i32, i32, i32, i32, i32, !list) -> (!kv_i32, !kv_i32) attributes {mla.from = "pages.mlir"}
func.func private @span(i32, i32, i32) -> (i32, i32) attributes {mla.from = "mask.mlir"}
func.func private @seen_tiles(i32, i32, i32, i32) -> (i32, i32, i32) attributes {mla.from = "mask.mlir"}
func.func private @hide(!scores, !kv_i32, i32, i32, i32, i32) -> !scores attributes {mla.from = "mask.mlir"}
func.func private @factors(f32, f32, !floats, !floats) -> (f32, f32) attributes {mla.from = "scales.mlir"}
func.func private @log2_scores(!scores, f32, f32) -> !scores attributes {mla.from = "scales.mlir"}
func.func private @change_unit(!acc, f32, f32) -> (!acc, f32) attributes {mla.from = "scales.mlir"}
func.func private @empty_sums() -> (!row, !row, !scores, !acc) attributes {mla.from = "sums.mlir"}
func.func private @chunks(i32, i32) -> i32 attributes {mla.from = "sums.mlir"}
func.func private @chunk(i32, i32, i32) -> (i32, i32) attributes {mla.from = "sums.mlir"}
func.func private @add_chunk(!row, !row, !acc, !row, !scores, !acc) -> (!row, !acc) attributes {mla.from = "sums.mlir"}
func.func private @normalizer(!row, !row, f32) -> (!row, !row) attributes {mla.from = "sums.mlir"}
func.func private @store_rows(!acc, !row, !row, i32, !row_i32, !row_i32, !floats, !out, !lse)
    attributes {mla.from = "results.mlir"}
func.func private @peak(!acc) -> !row attributes {mla.from = "results.mlir"}
func.func private @store_partials(!acc, !row, !row, !row, i32, !row_i32, !row_i32, !parts, !lse)
    attributes {mla.from = "results.mlir"}
func.func private @merge_if_last(i32, i32, !mla.view<1, i32>, !qo, !starts, !parts, !lse, !floats, !out, !lse)
    attributes {mla.from = "fused.mlir"}
func.func private @extra_factors(f32, f32, !floats, !floats) -> (f32, f32)
    attributes {mla.name = "factors", mla.with = #extra}
func.func private @extra_entries_of(i32, !extra, !extra_indptr, !extra_lens, !extra_list) -> (i32, i32)
    attributes {mla.name = "entries_of", mla.with = #extra}
func.func private @attend_extra(!q, !extra, !extra_list, i32, i32, i32, i32, i32, i32, f32, f32, !row, !scores, !acc)
    -> (!row, !scores, !acc) attributes {mla.name = "attend", mla.with = #extra}

// The online softmax over a sequence's rows `begin` to `end`, counted from the first tile of its window.
func.func private @attend(%q: !q, %kv: !kv, %list: !list, %seq: i32, %entry: i32, %length: i32, %queries: i32,
                          %begin: i32, %end: i32, %scale: f32, %cap: f32, %level0: !row, %sums0: !scores, %acc0: !acc)
    -> (!row, !scores, !acc) {
  %c0 = arith.constant 0 : i32
  %tile = mla.param "tile" : i32
  %no_dots = arith.constant 0.0 : f32
  %zeros = mla.splat %no_dots : !scores
  %pages = mla.size %kv[0] : !kv
  %worker, %kv_head, %query, %head = func.call @own_rows() : () -> (i32, i32, !row_i32, !row_i32)
  %from, %oldest, %to = func.call @seen_tiles(%begin, %end, %length, %queries) : (i32, i32, i32, i32) -> (i32, i32, i32)
  %result:3 = scf.for %at = %from to %to step %tile iter_args(%level = %level0, %sums = %sums0, %acc = %acc0)
      -> (!row, !scores, !acc) : i32 {
    // A position outside the range gets page -1, and a page outside the pool reads as zeros.
    %position = mla.range %at : !kv_i32
    %page, %offset = func.call @locate(%position, %oldest, %to, %seq, %entry, %list)
        : (!kv_i32, i32, i32, i32, i32, !list) -> (!kv_i32, !kv_i32)
    %k = mla.load_rows %kv[%page, %offset, %kv_head] : !kv[!kv_i32, !kv_i32, i32] -> !k
    %v = mla.slice %k[%c0] : !k to !v
    %dots = mla.dot %q, transposed %k, %zeros : !q, !k -> !scores
    %scores = func.call @log2_scores(%dots, %scale, %cap) : (!scores, f32, f32) -> !scores
    %visible = func.call @hide(%scores, %page, %pages, %at, %length, %queries)
        : (!scores, !kv_i32, i32, i32, i32, i32) -> !scores
    %weights, %new_level, %new_sums, %rescaled = mla.online_softmax %visible, %level, %sums, %acc : !scores, !row, !acc
    // V is part of K, so a NaN in it has already reached the weights.
    %new_acc = mla.dot %weights, %v, %rescaled {lhs_below_exp2 = 6, ignore_rhs_nan} : !scores, !v -> !acc
    scf.yield %new_level, %new_sums, %new_acc : !row, !scores, !acc
  }
  return %result#0, %result#1, %result#2 : !row, !scores, !acc
}

// The first loads need only the first two arguments, which AMD's hardware has in registers at the start.
func.func @decode(
    %starts: !starts {mla.sizes = ["bounds"]},
    %parts: !parts {mla.sizes = ["slots", "part_tokens", "heads", "v_width"]},
    %q: !queries {mla.sizes = ["groups", "tokens", "heads"]}, %q_scale: !floats {mla.sizes = [1]},
    %kv: !kv {mla.sizes = ["?", "page_size", "kv_heads"]}, %kv_scale: !floats {mla.sizes = [1]},
    %kv_indptr: !indptr {mla.sizes = ["bounds"]}, %kv_lens: !lens, %kv_list: !list,
    %extra: !extra {mla.sizes = ["?", "extra_page_size", "kv_heads"]}, %extra_scale: !floats {mla.sizes = [1]},
    %extra_indptr: !extra_indptr {mla.sizes = ["bounds"]}, %extra_lens: !extra_lens, %extra_list: !extra_list,
    %qo_indptr: !qo {mla.sizes = ["bounds"]}, %sinks: !floats {mla.sizes = ["heads"]},
    %out: !out {mla.sizes = ["groups", "tokens", "heads", "v_width"]}, %lse: !lse {mla.sizes = ["?", "?", "heads"]},
    %part_lse: !lse {mla.sizes = ["slots", "part_tokens", "lse_columns"]},
    %counters: !mla.view<1, i32>,
    %score_factor: f32, %value_factor: f32, %extra_score_factor: f32, %extra_value_factor: f32, %cap: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %has_extra = mla.param "has_extra" : i1
  %fused = mla.param "fused" : i1
  %slots = mla.size %parts[0] : !parts
  %scale, %kv_unit = func.call @factors(%score_factor, %value_factor, %q_scale, %kv_scale)
      : (f32, f32, !floats, !floats) -> (f32, f32)
  %x_scale, %x_unit = func.call @extra_factors(%extra_score_factor, %extra_value_factor, %q_scale, %extra_scale)
      : (f32, f32, !floats, !floats) -> (f32, f32)
  %worker, %kv_head, %query, %head = func.call @own_rows() : () -> (i32, i32, !row_i32, !row_i32)
  %first_turn, %end_turn, %from, %to = func.call @turns_of(%worker, %slots, %starts)
      : (i32, i32, !starts) -> (i32, i32, i32, i32)

  scf.for %turn = %first_turn to %end_turn step %c1 : i32 {
    %seq = func.call @sequence_of(%worker, %turn, %slots, %starts) : (i32, i32, i32, !starts) -> i32
    %has_rows, %queries, %group, %token, %part_token = func.call @tokens_of(%seq, %qo_indptr)
        : (i32, !qo) -> (i1, i32, i32, !row_i32, !row_i32)
    %entry, %length = func.call @entries_of(%seq, %kv, %kv_indptr, %kv_lens, %kv_list)
        : (i32, !kv, !indptr, !lens, !list) -> (i32, i32)
    %x_entry, %x_length = func.call @extra_entries_of(%seq, %extra, %extra_indptr, %extra_lens, %extra_list)
        : (i32, !extra, !extra_indptr, !extra_lens, !extra_list) -> (i32, i32)
    %extra_at, %span = func.call @span(%length, %queries, %x_length) : (i32, i32, i32) -> (i32, i32)
    %begin, %end, %whole, %slot = func.call @item(%worker, %turn, %slots, %from, %to, %seq, %span, %starts)
        : (i32, i32, i32, i32, i32, i32, i32, !starts) -> (i32, i32, i1, i32)
    scf.if %has_rows {
      %rows = mla.load_rows %q[%group, %token, %head] : !queries[i32, !row_i32, !row_i32] -> !q
      %lowest, %no_total, %no_sums, %no_acc = func.call @empty_sums() : () -> (!row, !row, !scores, !acc)
      %chunks = func.call @chunks(%begin, %end) : (i32, i32) -> i32
      %sum:4 = scf.for %nth = %c0 to %chunks step %c1
          iter_args(%level = %lowest, %total = %no_total, %acc = %no_acc, %unit = %kv_unit)
          -> (!row, !row, !acc, f32) : i32 {
        %low, %high = func.call @chunk(%nth, %begin, %end) : (i32, i32, i32) -> (i32, i32)
        %main:3 = func.call @attend(%rows, %kv, %kv_list, %seq, %entry, %length, %queries, %low, %high, %scale, %cap,
                                    %level, %no_sums, %no_acc)
            : (!q, !kv, !list, i32, i32, i32, i32, i32, i32, f32, f32, !row, !scores, !acc) -> (!row, !scores, !acc)
        %both:4 = scf.if %has_extra -> (!row, !scores, !acc, f32) {
          %x_low = arith.subi %low, %extra_at : i32
          %x_high = arith.subi %high, %extra_at : i32
          %so_far, %new_unit = func.call @change_unit(%main#2, %kv_unit, %x_unit) : (!acc, f32, f32) -> (!acc, f32)
          %x:3 = func.call @attend_extra(%rows, %extra, %extra_list, %seq, %x_entry, %x_length, %queries,
                                         %x_low, %x_high, %x_scale, %cap, %main#0, %main#1, %so_far)
              : (!q, !extra, !extra_list, i32, i32, i32, i32, i32, i32, f32, f32, !row, !scores, !acc)
              -> (!row, !scores, !acc)
          scf.yield %x#0, %x#1, %x#2, %new_unit : !row, !scores, !acc, f32
        } else {
          scf.yield %main#0, %main#1, %main#2, %kv_unit : !row, !scores, !acc, f32
        }
        %new_total, %new_acc = func.call @add_chunk(%level, %total, %acc, %both#0, %both#1, %both#2)
            : (!row, !row, !acc, !row, !scores, !acc) -> (!row, !acc)
        scf.yield %both#0, %new_total, %new_acc, %both#3 : !row, !row, !acc, f32
      }
      %peak = func.call @peak(%sum#2) : (!acc) -> !row
      %norm, %row_lse = func.call @normalizer(%sum#0, %sum#1, %sum#3) : (!row, !row, f32) -> (!row, !row)
      scf.if %whole {
        func.call @store_rows(%sum#2, %norm, %row_lse, %group, %token, %head, %sinks, %out, %lse)
            : (!acc, !row, !row, i32, !row_i32, !row_i32, !floats, !out, !lse) -> ()
      } else {
        func.call @store_partials(%sum#2, %peak, %norm, %row_lse, %slot, %part_token, %head, %parts, %part_lse)
            : (!acc, !row, !row, !row, i32, !row_i32, !row_i32, !parts, !lse) -> ()
      }
    }
  }
  scf.if %fused {
    func.call @merge_if_last(%first_turn, %end_turn, %counters, %qo_indptr, %starts, %parts, %part_lse, %sinks,
                             %out, %lse)
        : (i32, i32, !mla.view<1, i32>, !qo, !starts, !parts, !lse, !floats, !out, !lse) -> ()
  }
  return
}

}

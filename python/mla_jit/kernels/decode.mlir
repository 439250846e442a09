// Split-KV MLA decode: out = softmax(scale * Q K^T) V, where a cached row is K
// (512 latent values, then 64 rope values) and its latent part is V.
//
// A program takes one tile of query rows (a row is a token and a head) through
// the items that work.mlir deals to it. An item is a range of one sequence's
// cache. It leaves final rows, or partial ones for reduce.mlir or fused.mlir.

!row_i1 = tensor<?xi1, ["rows"]>
!row_i32 = tensor<?xi32, ["rows"]>
!row_f32 = tensor<?xf32, ["rows"]>
!kv_i1 = tensor<?xi1, ["tile"]>
!kv_i32 = tensor<?xi32, ["tile"]>
!mask = tensor<?x?xi1, ["rows", "tile"]>
!places = tensor<?x?xi32, ["rows", "tile"]>
!scores = tensor<?x?xf32, ["rows", "tile"]>
!q_latent = tensor<?x512xf32, ["rows"]>
!q_rope = tensor<?x64xf32, ["rows"]>
!latent = tensor<?x512xf32, ["tile"]>
!rope = tensor<?x64xf32, ["tile"]>
!latent_scales = tensor<?x?xf32, ["tile", "latent_blocks"]>
!rope_scales = tensor<?x2xf32, ["tile"]>
!output = tensor<?x512xf32, ["rows"]>
!ints = !mla.view<1, i32>
!parts = !mla.view<4, "partial_type">
!out = !mla.view<3, "out_type">

module attributes {mla.interface = 2 : i32, mla.params = {
  // The problem. q_len is the most query tokens that a sequence has.
  heads = 16 : i32, q_len = 1 : i32, causal = true, capped = false,
  q_type = bf16, out_type = bf16, partial_type = bf16,
  // The KV format: element types, and which parts have block scales.
  latent_type = bf16, rope_type = bf16, scale_type = f8E8M0FNU,
  latent_scaled = false, rope_scaled = false, latent_blocks = 16 : i32,
  // Whether a factor for all of Q, or all of the cache, is read from memory.
  q_factor_in_memory = false, kv_factor_in_memory = false,
  // Fewer instructions and less accuracy: see mla-select-instructions.
  fp8_products = false,
  // The schedule. When `fused`, the partials are merged in this launch.
  fused = false,
  rows = 16 : i32, tile = 32 : i32, warps = 4 : i32, stages = 3 : i32
}} {

func.func private @sequences_of(i32, i32, !ints, i32, i32, i32) -> (i32, i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @item(i32, i32, i32, i32, i32, i32, !ints, i32, i32) -> (i32, i32, i1, i32) attributes {mla.from = "work.mlir"}
func.func private @queries_of(i32, !mla.ptr, i32) -> (i32, i32, i32) attributes {mla.from = "work.mlir"}
func.func private @entries_of(i32, !mla.ptr, !mla.ptr, i32, i32, i32, i32) -> (i32, i32) attributes {mla.from = "pages.mlir"}
func.func private @locate(!kv_i32, i32, i32, !ints) -> (!kv_i32, !kv_i32) attributes {mla.from = "pages.mlir"}
func.func private @merge_if_last(i32, i32, i32, i32, !ints, !parts, !mla.view<3, f32>, !out, !mla.view<2, f32>, !mla.ptr, !ints, i32, i32, i32, i32) attributes {mla.from = "fused.mlir"}

// Strides are in bytes, outermost first.
func.func @decode(
    %q_latent_base: !mla.ptr, %q_latent_token_stride: i32, %q_latent_head_stride: i32,
    %q_rope_base: !mla.ptr, %q_rope_token_stride: i32, %q_rope_head_stride: i32,
    %latent_base: !mla.ptr, %latent_page_stride: i32, %latent_row_stride: i32,
    %rope_base: !mla.ptr, %rope_page_stride: i32, %rope_row_stride: i32,
    %scales_base: !mla.ptr, %scales_page_stride: i32, %scales_row_stride: i32,
    %out_base: !mla.ptr, %out_token_stride: i32, %out_head_stride: i32,
    %lse_base: !mla.ptr, %lse_token_stride: i32, %lse_tokens: i32,
    %parts_base: !mla.ptr, %parts_slot_stride: i32, %parts_token_stride: i32, %parts_head_stride: i32,
    %part_lse_base: !mla.ptr, %part_lse_slot_stride: i32, %part_lse_token_stride: i32,
    %part_slots: i32, %part_tokens: i32,
    %q_factor_base: !mla.ptr, %kv_factor_base: !mla.ptr,
    %score_factor: f32, %value_factor: f32, %cap: f32,
    %qo_indptr: !mla.ptr, %kv_indptr: !mla.ptr, %kv_lens: !mla.ptr,
    %list_base: !mla.ptr, %listed: i32, %table_stride: i32, %table_width: i32,
    %starts_base: !mla.ptr, %workers: i32, %splits: i32, %grain: i32,
    %batch: i32, %q_tokens: i32, %pages: i32, %counters_base: !mla.ptr, %counter_count: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %log2e = arith.constant 1.44269504 : f32
  %ln2 = arith.constant 0.693147181 : f32
  %heads = mla.param "heads" : i32
  %q_len = mla.param "q_len" : i32
  %rows = mla.param "rows" : i32
  %tile = mla.param "tile" : i32
  %page_size = mla.param "page_size" : i32
  %latent_blocks = mla.param "latent_blocks" : i32
  %causal = mla.param "causal" : i1
  %fused = mla.param "fused" : i1
  %scaled_partials = mla.param "scaled_partials" : i1
  %capped = mla.param "capped" : i1
  %latent_scaled = mla.param "latent_scaled" : i1
  %rope_scaled = mla.param "rope_scaled" : i1
  %q_factor_in_memory = mla.param "q_factor_in_memory" : i1
  %kv_factor_in_memory = mla.param "kv_factor_in_memory" : i1

  %all_blocks = arith.addi %latent_blocks, %c2 : i32
  %scale_rows = arith.extui %scaled_partials : i1 to i32
  %lse_columns = arith.shli %heads, %scale_rows : i32
  %bounds = arith.addi %batch, %c1 : i32
  %q_latent_view = mla.view %q_latent_base[%q_tokens, %heads, %c512] strides [%q_latent_token_stride, %q_latent_head_stride] : !mla.view<3, "q_type">
  %q_rope_view = mla.view %q_rope_base[%q_tokens, %heads, %c64] strides [%q_rope_token_stride, %q_rope_head_stride] : !mla.view<3, "q_type">
  %latent_view = mla.view %latent_base[%pages, %page_size, %c512] strides [%latent_page_stride, %latent_row_stride] : !mla.view<3, "latent_type">
  %rope_view = mla.view %rope_base[%pages, %page_size, %c64] strides [%rope_page_stride, %rope_row_stride] : !mla.view<3, "rope_type">
  %scales_view = mla.view %scales_base[%pages, %page_size, %all_blocks] strides [%scales_page_stride, %scales_row_stride] align 1 : !mla.view<3, "scale_type">
  %out_view = mla.view %out_base[%q_tokens, %heads, %c512] strides [%out_token_stride, %out_head_stride] : !out
  %lse_view = mla.view %lse_base[%lse_tokens, %heads] strides [%lse_token_stride] : !mla.view<2, f32>
  %parts = mla.view %parts_base[%part_slots, %part_tokens, %heads, %c512] strides [%parts_slot_stride, %parts_token_stride, %parts_head_stride] : !parts
  %part_lse = mla.view %part_lse_base[%part_slots, %part_tokens, %lse_columns] strides [%part_lse_slot_stride, %part_lse_token_stride] : !mla.view<3, f32>
  %list = mla.view %list_base[%listed] : !ints
  %starts = mla.view %starts_base[%bounds] : !ints

  %q_factor = func.call @factor(%q_factor_base, %q_factor_in_memory) : (!mla.ptr, i1) -> f32
  %kv_factor = func.call @factor(%kv_factor_base, %kv_factor_in_memory) : (!mla.ptr, i1) -> f32
  %qk_factor = arith.mulf %q_factor, %kv_factor : f32
  %scale = arith.mulf %score_factor, %qk_factor : f32
  %v_scale = arith.mulf %value_factor, %kv_factor : f32

  // Neighbouring programs take the row tiles of one worker, and so share its KV in the L2 cache.
  %all_rows = arith.muli %q_len, %heads : i32
  %row_tiles = arith.ceildivui %all_rows, %rows : i32
  %program = mla.program_id 0
  %worker = arith.divui %program, %row_tiles : i32
  %row_tile = arith.remui %program, %row_tiles : i32
  %first_row = arith.muli %row_tile, %rows : i32
  %row = mla.range %first_row : !row_i32
  %heads_r = mla.splat %heads : !row_i32
  %query = arith.divui %row, %heads_r : !row_i32
  %head = arith.remui %row, %heads_r : !row_i32

  %first_seq, %end_seq, %from, %to = func.call @sequences_of(%worker, %workers, %starts, %batch, %splits, %grain) : (i32, i32, !ints, i32, i32, i32) -> (i32, i32, i32, i32)
  scf.for %seq = %first_seq to %end_seq step %c1 : i32 {
    %first_token, %queries, %first_part_token = func.call @queries_of(%seq, %qo_indptr, %batch) : (i32, !mla.ptr, i32) -> (i32, i32, i32)
    %first_entry, %length = func.call @entries_of(%seq, %kv_indptr, %kv_lens, %batch, %listed, %table_stride, %table_width) : (i32, !mla.ptr, !mla.ptr, i32, i32, i32, i32) -> (i32, i32)
    %begin, %end, %whole, %slot = func.call @item(%worker, %workers, %from, %to, %seq, %length, %starts, %splits, %grain) : (i32, i32, i32, i32, i32, i32, !ints, i32, i32) -> (i32, i32, i1, i32)

    %token = func.call @tokens(%query, %queries, %first_token) : (!row_i32, i32, i32) -> !row_i32
    %q_latent = mla.load %q_latent_view[%token, %head, %c0] : !mla.view<3, "q_type">[!row_i32, !row_i32, i32] -> !q_latent
    %q_rope = mla.load %q_rope_view[%token, %head, %c0] : !mla.view<3, "q_type">[!row_i32, !row_i32, i32] -> !q_rope

    // Under the causal mask, query i sees up to place length - queries + i.
    %several = arith.cmpi sgt, %q_len, %c1 : i32
    %staggered = arith.andi %causal, %several : i1
    %last_of_first = arith.subi %length, %queries : i32
    %last_of_first_r = mla.splat %last_of_first : !row_i32
    %last_seen = arith.addi %last_of_first_r, %query : !row_i32

    %level0 = mla.splat %lowest : !row_f32
    %no_scores = mla.splat %zero : !scores
    %no_output = mla.splat %zero : !output
    %level, %sums, %acc = scf.for %at = %begin to %end step %tile
        iter_args(%level1 = %level0, %sums1 = %no_scores, %acc1 = %no_output) -> (!row_f32, !scores, !output) : i32 {
      // A place past the end gets page -1, and a page outside the pool reads as zeros.
      %place = mla.range %at : !kv_i32
      %page, %offset = func.call @locate(%place, %end, %first_entry, %list) : (!kv_i32, i32, i32, !ints) -> (!kv_i32, !kv_i32)
      %latent_codes = mla.load %latent_view[%page, %offset, %c0] : !mla.view<3, "latent_type">[!kv_i32, !kv_i32, i32] -> !latent
      %rope_codes = mla.load %rope_view[%page, %offset, %c0] : !mla.view<3, "rope_type">[!kv_i32, !kv_i32, i32] -> !rope
      %latent = scf.if %latent_scaled -> !latent {
        %scales = mla.load %scales_view[%page, %offset, %c0] : !mla.view<3, "scale_type">[!kv_i32, !kv_i32, i32] -> !latent_scales
        %values = mla.dequantize %latent_codes, %scales : !latent, !latent_scales
        scf.yield %values : !latent
      } else {
        scf.yield %latent_codes : !latent
      }
      %rope = scf.if %rope_scaled -> !rope {
        %scales = mla.load %scales_view[%page, %offset, %latent_blocks] : !mla.view<3, "scale_type">[!kv_i32, !kv_i32, i32] -> !rope_scales
        %values = mla.dequantize %rope_codes, %scales : !rope, !rope_scales
        scf.yield %values : !rope
      } else {
        scf.yield %rope_codes : !rope
      }

      %latent_dots = mla.dot %q_latent, transposed %latent, %no_scores : !q_latent, !latent -> !scores
      %dots = mla.dot %q_rope, transposed %rope, %latent_dots : !q_rope, !rope -> !scores
      %scores = scf.if %capped -> !scores {
        %over_cap = arith.divf %scale, %cap : f32
        %cap_log2 = arith.mulf %cap, %log2e : f32
        %ratio = func.call @times(%dots, %over_cap) : (!scores, f32) -> !scores
        %bent = math.tanh %ratio : !scores
        %scaled = func.call @times(%bent, %cap_log2) : (!scores, f32) -> !scores
        scf.yield %scaled : !scores
      } else {
        %scale_log2 = arith.mulf %scale, %log2e : f32
        %scaled = func.call @times(%dots, %scale_log2) : (!scores, f32) -> !scores
        scf.yield %scaled : !scores
      }

      // Most tiles hide nothing, and skip the mask.
      %pages_t = mla.splat %pages : !kv_i32
      %absent = arith.cmpi uge, %page, %pages_t : !kv_i32
      %some_absent = mla.reduce any %absent : !kv_i1 -> i1
      %next = arith.addi %at, %tile : i32
      %near_end = arith.cmpi sgt, %next, %last_of_first : i32
      %some_future = arith.andi %staggered, %near_end : i1
      %some_hidden = arith.ori %some_absent, %some_future : i1
      %visible = scf.if %some_hidden -> !scores {
        %absent_s = mla.broadcast %absent along 0 : !kv_i1 to !mask
        %hidden = scf.if %staggered -> !mask {
          %place_s = mla.broadcast %place along 0 : !kv_i32 to !places
          %last_seen_s = mla.broadcast %last_seen along 1 : !row_i32 to !places
          %future = arith.cmpi sgt, %place_s, %last_seen_s : !places
          %either = arith.ori %absent_s, %future : !mask
          scf.yield %either : !mask
        } else {
          scf.yield %absent_s : !mask
        }
        %never = mla.splat %minus_inf : !scores
        %masked = arith.select %hidden, %never, %scores : !mask, !scores
        scf.yield %masked : !scores
      } else {
        scf.yield %scores : !scores
      }

      %weights, %level2, %sums2, %rescaled = mla.online_softmax %visible, %level1, %sums1, %acc1 : !scores, !row_f32, !output
      // V is part of K, so a NaN in it has already reached the weights.
      %acc2 = mla.dot %weights, %latent, %rescaled {lhs_below_exp2 = 6, ignore_rhs_nan} : !scores, !latent -> !output
      scf.yield %level2, %sums2, %acc2 : !row_f32, !scores, !output
    }

    // A row that saw nothing has the total 0, and gives 0 with the lse -inf.
    %total = mla.reduce add %sums along 1 : !scores -> !row_f32
    %zero_r = mla.splat %zero : !row_f32
    %v_scale_r = mla.splat %v_scale : !row_f32
    %saw = arith.cmpf ogt, %total, %zero_r : !row_f32
    %inverse = arith.divf %v_scale_r, %total fastmath<afn> : !row_f32
    %norm = arith.select %saw, %inverse, %zero_r : !row_i1, !row_f32
    %log_total = math.log2 %total : !row_f32
    %lse_log2 = arith.addf %level, %log_total : !row_f32
    %ln2_r = mla.splat %ln2 : !row_f32
    %lse = arith.mulf %lse_log2, %ln2_r : !row_f32

    scf.if %whole {
      %out = func.call @times_rows(%acc, %norm) : (!output, !row_f32) -> !output
      mla.store %out, %out_view[%token, %head, %c0] : !output -> !out[!row_i32, !row_i32, i32]
      mla.store %lse, %lse_view[%token, %head] : !row_f32 -> !mla.view<2, f32>[!row_i32, !row_i32]
    } else {
      %part_token = func.call @tokens(%query, %queries, %first_part_token) : (!row_i32, i32, i32) -> !row_i32
      // f16 is as short as bf16 and rounds an eighth as much, once a row's peak is in its range.
      %factor = scf.if %scaled_partials -> !row_f32 {
        %c32768 = arith.constant 32768.0 : f32
        %tiny = arith.constant 1.0e-30 : f32
        %top_r = mla.splat %c32768 : !row_f32
        %tiny_r = mla.splat %tiny : !row_f32
        %sizes = math.absf %acc : !output
        %largest = mla.reduce max %sizes along 1 : !output -> !row_f32
        %peak = arith.maxnumf %largest, %tiny_r : !row_f32
        %unit = arith.divf %peak, %top_r : !row_f32
        %row_scale = arith.mulf %unit, %norm : !row_f32
        %beside = arith.addi %heads_r, %head : !row_i32
        mla.store %row_scale, %part_lse[%slot, %part_token, %beside] : !row_f32 -> !mla.view<3, f32>[i32, !row_i32, !row_i32]
        %to_top = arith.divf %top_r, %peak fastmath<afn> : !row_f32
        scf.yield %to_top : !row_f32
      } else {
        scf.yield %norm : !row_f32
      }
      %out = func.call @times_rows(%acc, %factor) : (!output, !row_f32) -> !output
      mla.store %out, %parts[%slot, %part_token, %head, %c0] : !output -> !parts[i32, !row_i32, !row_i32, i32]
      mla.store %lse, %part_lse[%slot, %part_token, %head] : !row_f32 -> !mla.view<3, f32>[i32, !row_i32, !row_i32]
    }
  }

  scf.if %fused {
    %counters = mla.view %counters_base[%counter_count] align 4 : !ints
    func.call @merge_if_last(%first_seq, %end_seq, %row_tile, %row_tiles, %counters, %parts, %part_lse, %out_view, %lse_view, %qo_indptr, %starts, %workers, %splits, %grain, %batch)
        : (i32, i32, i32, i32, !ints, !parts, !mla.view<3, f32>, !out, !mla.view<2, f32>, !mla.ptr, !ints, i32, i32, i32, i32) -> ()
  }
  return
}

// Each row's token, or -1 for a row past the sequence's last query.
func.func private @tokens(%query: !row_i32, %queries: i32, %first: i32) -> !row_i32 {
  %none = arith.constant -1 : i32
  %none_r = mla.splat %none : !row_i32
  %queries_r = mla.splat %queries : !row_i32
  %first_r = mla.splat %first : !row_i32
  %real = arith.cmpi slt, %query, %queries_r : !row_i32
  %token = arith.addi %first_r, %query : !row_i32
  %result = arith.select %real, %token, %none_r : !row_i1, !row_i32
  return %result : !row_i32
}

func.func private @times(%scores: !scores, %factor: f32) -> !scores {
  %factors = mla.splat %factor : !scores
  %result = arith.mulf %scores, %factors : !scores
  return %result : !scores
}

func.func private @times_rows(%values: !output, %factor: !row_f32) -> !output {
  %factors = mla.broadcast %factor along 1 : !row_f32 to !output
  %result = arith.mulf %values, %factors : !output
  return %result : !output
}

func.func private @factor(%base: !mla.ptr, %in_memory: i1) -> f32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %one = arith.constant 1.0 : f32
  %view = mla.view %base[%c1] : !mla.view<1, f32>
  %stored = mla.load %view[%c0] : !mla.view<1, f32>[i32] -> f32
  %result = arith.select %in_memory, %stored, %one : f32
  return %result : f32
}

}

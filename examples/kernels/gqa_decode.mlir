// Grouped-query decode: one query token for each sequence, with 128-wide heads.
//
// Sequence i owns the tokens from kv_indptr[i] to kv_indptr[i + 1]. The grid is
// batch x kv_heads x ceil(group / rows).

!row_i1 = tensor<?xi1, ["rows"]>
!row_i32 = tensor<?xi32, ["rows"]>
!row_f32 = tensor<?xf32, ["rows"]>
!kv_i1 = tensor<?xi1, ["tile"]>
!kv_i32 = tensor<?xi32, ["tile"]>
!mask = tensor<?x?xi1, ["rows", "tile"]>
!scores = tensor<?x?xf32, ["rows", "tile"]>
!heads = tensor<?x128xf32, ["rows"]>
!kv = tensor<?x128xf32, ["tile"]>
!queries = !mla.view<4, bf16>
!cache = !mla.view<3, bf16>
!ints = !mla.view<1, i32>

module attributes {mla.params = {
  rows = 16 : i32, tile = 64 : i32, warps = 4 : i32, stages = 2 : i32
}} {

func.func @gqa_decode(
    %q: !queries {mla.sizes = ["batch", "kv_heads", "group", 128]},
    %k: !cache {mla.sizes = ["tokens", "kv_heads", 128]},
    %v: !cache {mla.sizes = ["tokens", "kv_heads", 128]},
    %out: !queries {mla.sizes = ["batch", "kv_heads", "group", 128]},
    %kv_indptr: !ints, %scale: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %outside = arith.constant -1 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %log2e = arith.constant 1.44269504 : f32
  %rows = mla.param "rows" : i32
  %tile = mla.param "tile" : i32

  %seq = mla.program_id 0
  %kv_head = mla.program_id 1
  %row_tile = mla.program_id 2
  %next_seq = arith.addi %seq, %c1 : i32
  %begin = mla.load %kv_indptr[%seq] : !ints[i32] -> i32
  %end = mla.load %kv_indptr[%next_seq] : !ints[i32] -> i32

  %first_row = arith.muli %row_tile, %rows : i32
  %row = mla.range %first_row : !row_i32
  %queries = mla.load %q[%seq, %kv_head, %row, %c0] : !queries[i32, i32, !row_i32, i32] -> !heads

  %scale_log2 = arith.mulf %scale, %log2e : f32
  %level0 = mla.splat %lowest : !row_f32
  %no_scores = mla.splat %zero : !scores
  %no_output = mla.splat %zero : !heads
  %level, %sums, %acc = scf.for %at = %begin to %end step %tile
      iter_args(%level1 = %level0, %sums1 = %no_scores, %acc1 = %no_output) -> (!row_f32, !scores, !heads) : i32 {
    // Tokens past the end read as 0, as another sequence's may hold NaN.
    %position = mla.range %at : !kv_i32
    %end_t = mla.splat %end : !kv_i32
    %past = arith.cmpi sge, %position, %end_t : !kv_i32
    %nowhere = mla.splat %outside : !kv_i32
    %token = arith.select %past, %nowhere, %position : !kv_i1, !kv_i32
    %keys = mla.load %k[%token, %kv_head, %c0] : !cache[!kv_i32, i32, i32] -> !kv
    %values = mla.load %v[%token, %kv_head, %c0] : !cache[!kv_i32, i32, i32] -> !kv
    %dots = mla.dot %queries, transposed %keys, %no_scores : !heads, !kv -> !scores
    %scale_s = mla.splat %scale_log2 : !scores
    %scores = arith.mulf %dots, %scale_s : !scores

    %hidden = mla.broadcast %past along 0 : !kv_i1 to !mask
    %never = mla.splat %minus_inf : !scores
    %visible = arith.select %hidden, %never, %scores : !mask, !scores

    %weights, %level2, %sums2, %rescaled = mla.online_softmax %visible, %level1, %sums1, %acc1 : !scores, !row_f32, !heads
    %acc2 = mla.dot %weights, %values, %rescaled : !scores, !kv -> !heads
    scf.yield %level2, %sums2, %acc2 : !row_f32, !scores, !heads
  }

  // An empty sequence has the total 0, and gives 0.
  %total = mla.reduce add %sums along 1 : !scores -> !row_f32
  %zero_r = mla.splat %zero : !row_f32
  %one_r = mla.splat %one : !row_f32
  %saw = arith.cmpf ogt, %total, %zero_r : !row_f32
  %inverse = arith.divf %one_r, %total : !row_f32
  %norm = arith.select %saw, %inverse, %zero_r : !row_i1, !row_f32
  %norm_o = mla.broadcast %norm along 1 : !row_f32 to !heads
  %result = arith.mulf %acc, %norm_o : !heads
  mla.store %result, %out[%seq, %kv_head, %row, %c0] : !heads -> !queries[i32, i32, !row_i32, i32]
  return
}

}

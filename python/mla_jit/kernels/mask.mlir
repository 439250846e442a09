// Which of a sequence's positions each query sees.
//
// Under the causal mask, query i of n sees up to position length - n + i; without it, up to the last. With a window,
// it sees only that many, which end there.

!row_i32 = tensor<?xi32, ["rows"]>
!kv_i1 = tensor<?xi1, ["tile"]>
!kv_i32 = tensor<?xi32, ["tile"]>
!mask = tensor<?x?xi1, ["rows", "tile"]>
!positions = tensor<?x?xi32, ["rows", "tile"]>
!scores = tensor<?x?xf32, ["rows", "tile"]>

// A window of 0 is none.
module attributes {mla.params = {causal = true, window = 0 : i32, has_extra = false, tile = 32 : i32}} {

func.func private @own_rows() -> (i32, i32, !row_i32, !row_i32) attributes {mla.from = "rows.mlir"}
func.func private @own_queries() -> (i32, i32) attributes {mla.from = "rows.mlir"}

// Whether a sequence's queries see different positions.
func.func private @is_staggered() -> i1 {
  %c1 = arith.constant 1 : i32
  %q_len = mla.param "q_len" : i32
  %causal = mla.param "causal" : i1
  %several = arith.cmpi sgt, %q_len, %c1 : i32
  %staggered = arith.andi %causal, %several : i1
  return %staggered : i1
}

// The oldest and the newest position that a query sees.
func.func private @seen_by(%query: i32, %length: i32, %queries: i32) -> (i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %window = mla.param "window" : i32
  %staggered = func.call @is_staggered() : () -> i1
  %from_here = arith.subi %queries, %query : i32
  %back = arith.select %staggered, %from_here, %c1 : i32
  %newest = arith.subi %length, %back : i32
  %older = arith.subi %window, %c1 : i32
  %first = arith.subi %newest, %older : i32
  %first_real = arith.maxsi %first, %c0 : i32
  %windowed = arith.cmpi sgt, %window, %c0 : i32
  %oldest = arith.select %windowed, %first_real, %c0 : i32
  return %oldest, %newest : i32, i32
}

func.func private @tile_start(%position: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %tile = mla.param "tile" : i32
  %high_bits = arith.subi %c0, %tile : i32
  %start = arith.andi %position, %high_bits : i32
  return %start : i32
}

// The first tile that any query sees. A sequence's work is counted from there.
func.func private @origin(%length: i32, %queries: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %oldest, %newest = func.call @seen_by(%c0, %length, %queries) : (i32, i32, i32) -> (i32, i32)
  %origin = func.call @tile_start(%oldest) : (i32) -> i32
  return %origin : i32
}

// Where the second cache's rows begin in a sequence's work, which is at a whole tile, and where the work ends.
func.func private @span(%length: i32, %queries: i32, %extra_length: i32) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %tile = mla.param "tile" : i32
  %has_extra = mla.param "has_extra" : i1
  %origin = func.call @origin(%length, %queries) : (i32, i32) -> i32
  %seen = arith.subi %length, %origin : i32
  %almost_tile = arith.subi %tile, %c1 : i32
  %in_next_tile = arith.addi %seen, %almost_tile : i32
  %extra_at = func.call @tile_start(%in_next_tile) : (i32) -> i32
  %with_extra = arith.addi %extra_at, %extra_length : i32
  %span = arith.select %has_extra, %with_extra, %seen : i32
  return %extra_at, %span : i32, i32
}

// The positions that this program's rows need of the work `begin` to `end`: the first tile, the oldest position, and
// the end.
func.func private @seen_tiles(%begin: i32, %end: i32, %length: i32, %queries: i32) -> (i32, i32, i32) {
  %tile = mla.param "tile" : i32
  %first_query, %last_query = func.call @own_queries() : () -> (i32, i32)
  %oldest, %unused = func.call @seen_by(%first_query, %length, %queries) : (i32, i32, i32) -> (i32, i32)
  %later, %newest = func.call @seen_by(%last_query, %length, %queries) : (i32, i32, i32) -> (i32, i32)
  %origin = func.call @origin(%length, %queries) : (i32, i32) -> i32
  %low = arith.addi %origin, %begin : i32
  %high = arith.addi %origin, %end : i32
  %first_tile = func.call @tile_start(%oldest) : (i32) -> i32
  %from = arith.maxsi %low, %first_tile : i32
  %to = arith.minsi %high, %length : i32

  %last_tile = func.call @tile_start(%newest) : (i32) -> i32
  %past_last_tile = arith.addi %last_tile, %tile : i32
  %to_newest = arith.minsi %to, %past_last_tile : i32
  %staggered = func.call @is_staggered() : () -> i1
  %needed = arith.select %staggered, %to_newest, %to : i32
  return %from, %oldest, %needed : i32, i32, i32
}

// Gives -inf to the scores of the tile from position `at` on that a row does not see, or whose page is missing.
func.func private @hide(%scores: !scores, %page: !kv_i32, %pages: i32, %at: i32, %length: i32, %queries: i32)
    -> !scores {
  %c0 = arith.constant 0 : i32
  %minus_inf = arith.constant 0xFF800000 : f32
  %tile = mla.param "tile" : i32
  %window = mla.param "window" : i32
  %windowed = arith.cmpi sgt, %window, %c0 : i32
  %staggered = func.call @is_staggered() : () -> i1
  %first_query, %last_query = func.call @own_queries() : () -> (i32, i32)
  %unused, %newest_of_first = func.call @seen_by(%first_query, %length, %queries) : (i32, i32, i32) -> (i32, i32)
  %oldest_of_last, %later = func.call @seen_by(%last_query, %length, %queries) : (i32, i32, i32) -> (i32, i32)

  // Most tiles hide nothing, and skip the mask.
  %pages_t = mla.splat %pages : !kv_i32
  %absent = arith.cmpi uge, %page, %pages_t : !kv_i32
  %some_absent = mla.reduce any %absent : !kv_i1 -> i1
  %next = arith.addi %at, %tile : i32
  %near_end = arith.cmpi sgt, %next, %newest_of_first : i32
  %before_oldest = arith.cmpi slt, %at, %oldest_of_last : i32
  %near_start = arith.andi %windowed, %before_oldest : i1
  %near_edge = arith.ori %near_end, %near_start : i1
  %some_unseen = arith.andi %staggered, %near_edge : i1
  %some_hidden = arith.ori %some_absent, %some_unseen : i1
  %visible = scf.if %some_hidden -> !scores {
    %absent_s = mla.broadcast %absent along 0 : !kv_i1 to !mask
    %hidden = scf.if %staggered -> !mask {
      %unseen = func.call @unseen(%at, %length, %queries) : (i32, i32, i32) -> !mask
      %either = arith.ori %absent_s, %unseen : !mask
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
  return %visible : !scores
}

func.func private @unseen(%at: i32, %length: i32, %queries: i32) -> !mask {
  %c0 = arith.constant 0 : i32
  %window = mla.param "window" : i32
  %worker, %kv_head, %query, %head = func.call @own_rows() : () -> (i32, i32, !row_i32, !row_i32)
  %newest_of_first = arith.subi %length, %queries : i32
  %newest_of_first_r = mla.splat %newest_of_first : !row_i32
  %newest = arith.addi %newest_of_first_r, %query : !row_i32
  %position = mla.range %at : !kv_i32
  %position_s = mla.broadcast %position along 0 : !kv_i32 to !positions
  %newest_s = mla.broadcast %newest along 1 : !row_i32 to !positions
  %windowed = arith.cmpi sgt, %window, %c0 : i32
  %unseen = scf.if %windowed -> !mask {
    // As an unsigned number, the age of a future position is past every window.
    %age = arith.subi %newest_s, %position_s : !positions
    %window_s = mla.splat %window : !positions
    %outside = arith.cmpi uge, %age, %window_s : !positions
    scf.yield %outside : !mask
  } else {
    %future = arith.cmpi sgt, %position_s, %newest_s : !positions
    scf.yield %future : !mask
  }
  return %unseen : !mask
}

}

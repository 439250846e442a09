// Which query rows a program takes. A row is a token and a head, and the rows of a tile share a KV head.

!row_i1 = tensor<?xi1, ["rows"]>
!row_i32 = tensor<?xi32, ["rows"]>
!qo = !mla.view<1, "qo_type">

module attributes {mla.params = {
  heads = 16 : i32, kv_heads = 1 : i32, rows = 16 : i32, balanced = true,
  // The most query tokens that a sequence has. Unless `ragged`, each has that many, and qo_indptr is unused.
  q_len = 1 : i32, ragged = false, qo_type = i32,
  // Whether each sequence is a group of Q and of the results. Otherwise there is one group, of all the tokens.
  batched = false,
  // Programs go round this many dies in turn, and each die has its own L2 cache.
  dies = 1 : i32
}} {

// The heads that share a KV head, and the tiles that their rows fill.
func.func private @shape() -> (i32, i32) {
  %heads = mla.param "heads" : i32
  %kv_heads = mla.param "kv_heads" : i32
  %q_len = mla.param "q_len" : i32
  %rows = mla.param "rows" : i32
  %sharing = arith.divui %heads, %kv_heads : i32
  %all_rows = arith.muli %q_len, %sharing : i32
  %tiles = arith.ceildivui %all_rows, %rows : i32
  return %sharing, %tiles : i32, i32
}

// The program's worker and KV head, and its first row among that head's. The row tiles that read the same KV follow
// one another on one die, and so share it in the L2 cache.
func.func private @own_tile() -> (i32, i32, i32) {
  %kv_heads = mla.param "kv_heads" : i32
  %rows = mla.param "rows" : i32
  %sharing, %tiles = func.call @shape() : () -> (i32, i32)
  %program = mla.program_id 0
  %dies = mla.param "dies" : i32
  %die = arith.remui %program, %dies : i32
  %on_die = arith.divui %program, %dies : i32
  %tile = arith.remui %on_die, %tiles : i32
  %round = arith.divui %on_die, %tiles : i32
  %earlier = arith.muli %round, %dies : i32
  %rest = arith.addi %earlier, %die : i32
  %kv_head = arith.remui %rest, %kv_heads : i32
  %worker = arith.divui %rest, %kv_heads : i32
  %first_row = arith.muli %tile, %rows : i32
  return %worker, %kv_head, %first_row : i32, i32, i32
}

// The query and the head of each row from `first_row` on.
func.func private @split_rows(%kv_head: i32, %first_row: i32) -> (!row_i32, !row_i32) {
  %sharing, %tiles = func.call @shape() : () -> (i32, i32)
  %first_head = arith.muli %kv_head, %sharing : i32
  %first_head_r = mla.splat %first_head : !row_i32
  %sharing_r = mla.splat %sharing : !row_i32
  %row = mla.range %first_row : !row_i32
  %query = arith.divui %row, %sharing_r : !row_i32
  %nth_head = arith.remui %row, %sharing_r : !row_i32
  %head = arith.addi %nth_head, %first_head_r : !row_i32
  return %query, %head : !row_i32, !row_i32
}

// The program's worker and KV head, and each of its rows' query and head.
func.func private @own_rows() -> (i32, i32, !row_i32, !row_i32) {
  %worker, %kv_head, %first_row = func.call @own_tile() : () -> (i32, i32, i32)
  %query, %head = func.call @split_rows(%kv_head, %first_row) : (i32, i32) -> (!row_i32, !row_i32)
  return %worker, %kv_head, %query, %head : i32, i32, !row_i32, !row_i32
}

// The queries of the program's first and last row.
func.func private @own_queries() -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %rows = mla.param "rows" : i32
  %sharing, %tiles = func.call @shape() : () -> (i32, i32)
  %worker, %kv_head, %first_row = func.call @own_tile() : () -> (i32, i32, i32)
  %others = arith.subi %rows, %c1 : i32
  %last_row = arith.addi %first_row, %others : i32
  %first = arith.divui %first_row, %sharing : i32
  %last = arith.divui %last_row, %sharing : i32
  return %first, %last : i32, i32
}

// A sequence's number of queries, its group, its first token there, and its first token in a slot of partials.
func.func private @queries_of(%seq: i32, %qo_indptr: !qo) -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %q_len = mla.param "q_len" : i32
  %ragged = mla.param "ragged" : i1
  %batched = mla.param "batched" : i1
  %balanced = mla.param "balanced" : i1
  %first, %count, %origin = scf.if %ragged -> (i32, i32, i32) {
    %next_seq = arith.addi %seq, %c1 : i32
    %base = mla.load %qo_indptr[%c0] : !qo[i32] -> i32
    %from = mla.load %qo_indptr[%seq] : !qo[i32] -> i32
    %to = mla.load %qo_indptr[%next_seq] : !qo[i32] -> i32
    %span = arith.subi %to, %from : i32
    %bounded = arith.minsi %span, %q_len : i32
    scf.yield %from, %bounded, %base : i32, i32, i32
  } else {
    %from = arith.muli %seq, %q_len : i32
    scf.yield %from, %q_len, %c0 : i32, i32, i32
  }
  %group = arith.select %batched, %seq, %c0 : i32
  %in_group = arith.select %batched, %c0, %first : i32
  %in_batch = arith.subi %first, %origin : i32
  %in_slot = arith.select %balanced, %c0, %in_batch : i32
  return %count, %group, %in_group, %in_slot : i32, i32, i32, i32
}

// Whether the program has any of a sequence's rows; the sequence's number of queries and its group; and each row's
// token in that group and in a slot of partials.
func.func private @tokens_of(%seq: i32, %qo_indptr: !qo) -> (i1, i32, i32, !row_i32, !row_i32) {
  %true = arith.constant true
  %ragged = mla.param "ragged" : i1
  %queries, %group, %first, %first_in_slot = func.call @queries_of(%seq, %qo_indptr)
      : (i32, !qo) -> (i32, i32, i32, i32)
  %worker, %kv_head, %query, %head = func.call @own_rows() : () -> (i32, i32, !row_i32, !row_i32)
  %first_query, %last_query = func.call @own_queries() : () -> (i32, i32)
  %reaches = arith.cmpi slt, %first_query, %queries : i32
  %has_rows = arith.select %ragged, %reaches, %true : i1
  %token = func.call @tokens(%query, %queries, %first) : (!row_i32, i32, i32) -> !row_i32
  %part_token = func.call @tokens(%query, %queries, %first_in_slot) : (!row_i32, i32, i32) -> !row_i32
  return %has_rows, %queries, %group, %token, %part_token : i1, i32, i32, !row_i32, !row_i32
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

}

// Which cache rows a sequence owns.
//
// A sequence owns a range of entries, and an entry stands for entry_tokens tokens. An entry is itself a page or, when
// `indexed`, a position in a list that names a page or (with entry_tokens = 1) a single slot.

!kv_i1 = tensor<?xi1, ["tile"]>
!kv_i32 = tensor<?xi32, ["tile"]>
!kv = !mla.rows<3, "record">
!indptr = !mla.view<1, "indptr_type">
!lens = !mla.view<1, "lens_type">
!list = !mla.view<2, "list_type">
#plain = #mla.record<planes = [#mla.plane<bytes = 1152>], segments = [#mla.segment<count = 576, type = bf16>]>

module attributes {mla.params = {
  // How a row of the cache and a row of Q lie in memory, and the number of their values.
  record = #plain, q_record = #plain, width = 576 : i32,
  page_size = 1 : i32, entry_tokens = 1 : i32, indexed = false,
  // The list has a row for each sequence, and indptr is unused. Otherwise it has one row.
  tabled = false,
  // Without lengths, every entry is full.
  has_lengths = false,
  indptr_type = i32, lens_type = i32, list_type = i32, tile = 32 : i32
}} {

// A sequence's first entry and its length in tokens. Bad values are clamped.
func.func private @entries_of(%seq: i32, %kv: !kv, %indptr: !indptr, %lens: !lens, %list: !list) -> (i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %longest = arith.constant 536870912 : i32
  %entry_tokens = mla.param "entry_tokens" : i32
  %indexed = mla.param "indexed" : i1
  %tabled = mla.param "tabled" : i1
  %has_lengths = mla.param "has_lengths" : i1
  %pages = mla.size %kv[0] : !kv
  %listed = mla.size %list[1] : !list
  %first, %entries = scf.if %tabled -> (i32, i32) {
    scf.yield %c0, %listed : i32, i32
  } else {
    %next_seq = arith.addi %seq, %c1 : i32
    %from = mla.load %indptr[%seq] : !indptr[i32] -> i32
    %to = mla.load %indptr[%next_seq] : !indptr[i32] -> i32
    %span = arith.subi %to, %from : i32
    %all = arith.select %indexed, %listed, %pages : i32
    %count = arith.minsi %span, %all : i32
    scf.yield %from, %count : i32, i32
  }
  %most_entries = arith.divui %longest, %entry_tokens : i32
  %some = arith.maxsi %entries, %c0 : i32
  %bounded = arith.minsi %some, %most_entries : i32
  %room = arith.muli %bounded, %entry_tokens : i32
  %length = scf.if %has_lengths -> i32 {
    %given = mla.load %lens[%seq] : !lens[i32] -> i32
    %positive = arith.maxsi %given, %c0 : i32
    %fitting = arith.minsi %positive, %room : i32
    scf.yield %fitting : i32
  } else {
    scf.yield %room : i32
  }
  return %first, %length : i32, i32
}

// The page and the offset in it of each position in a sequence. Before `oldest` and from `end` on, the page is -1.
func.func private @locate(%position: !kv_i32, %oldest: i32, %end: i32, %seq: i32, %first_entry: i32, %list: !list)
    -> (!kv_i32, !kv_i32) {
  %c0 = arith.constant 0 : i32
  %none = arith.constant -1 : i32
  %page_size = mla.param "page_size" : i32
  %entry_tokens = mla.param "entry_tokens" : i32
  %indexed = mla.param "indexed" : i1
  %tabled = mla.param "tabled" : i1
  %page_size_t = mla.splat %page_size : !kv_i32
  %entry_tokens_t = mla.splat %entry_tokens : !kv_i32
  %first_entry_t = mla.splat %first_entry : !kv_i32
  %nth = arith.divui %position, %entry_tokens_t : !kv_i32
  %entry = arith.addi %first_entry_t, %nth : !kv_i32
  %named = scf.if %indexed -> !kv_i32 {
    %row = arith.select %tabled, %seq, %c0 : i32
    %listed = mla.load %list[%row, %entry] : !list[i32, !kv_i32] -> !kv_i32
    scf.yield %listed : !kv_i32
  } else {
    scf.yield %entry : !kv_i32
  }
  %names_pages = arith.cmpi eq, %entry_tokens, %page_size : i32
  %page, %offset = scf.if %names_pages -> (!kv_i32, !kv_i32) {
    %within = arith.remui %position, %page_size_t : !kv_i32
    scf.yield %named, %within : !kv_i32, !kv_i32
  } else {
    // As an unsigned number, slot -1 lies past every pool.
    %holder = arith.divui %named, %page_size_t : !kv_i32
    %within = arith.remui %named, %page_size_t : !kv_i32
    scf.yield %holder, %within : !kv_i32, !kv_i32
  }
  %end_t = mla.splat %end : !kv_i32
  %before_end = arith.cmpi slt, %position, %end_t : !kv_i32
  %window = mla.param "window" : i32
  %windowed = arith.cmpi sgt, %window, %c0 : i32
  %inside = scf.if %windowed -> !kv_i1 {
    %oldest_t = mla.splat %oldest : !kv_i32
    %recent = arith.cmpi sge, %position, %oldest_t : !kv_i32
    %both = arith.andi %before_end, %recent : !kv_i1
    scf.yield %both : !kv_i1
  } else {
    scf.yield %before_end : !kv_i1
  }
  %none_t = mla.splat %none : !kv_i32
  %seen = arith.select %inside, %page, %none_t : !kv_i1, !kv_i32
  return %seen, %offset : !kv_i32, !kv_i32
}

}

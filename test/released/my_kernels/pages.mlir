// Which cache rows a sequence owns.
//
// A sequence owns a run of entries, and an entry stands for entry_tokens tokens.
// An entry is itself a page or, when `indexed`, a place in a list that names a
// page or (with entry_tokens = 1) a single slot.

!kv_i1 = tensor<?xi1, ["tile"]>
!kv_i32 = tensor<?xi32, ["tile"]>
!ints = !mla.view<1, i32>

module attributes {mla.params = {
  page_size = 1 : i32, entry_tokens = 1 : i32, indexed = false,
  // The list is a table with a row for each sequence, and kv_indptr is unused.
  tabled = false,
  // Without lengths, every entry is full.
  has_lengths = false,
  tile = 32 : i32
}} {

// A sequence's first entry and its length in tokens. Bad values are clamped.
func.func private @entries_of(%seq: i32, %kv_indptr: !mla.ptr, %kv_lens: !mla.ptr, %batch: i32,
                              %listed: i32, %table_stride: i32, %table_width: i32) -> (i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %longest = arith.constant 1073741824 : i32
  %entry_tokens = mla.param "entry_tokens" : i32
  %tabled = mla.param "tabled" : i1
  %has_lengths = mla.param "has_lengths" : i1
  %first, %entries = scf.if %tabled -> (i32, i32) {
    %row = arith.muli %seq, %table_stride : i32
    scf.yield %row, %table_width : i32, i32
  } else {
    %bounds = arith.addi %batch, %c1 : i32
    %indptr = mla.view %kv_indptr[%bounds] : !ints
    %next_seq = arith.addi %seq, %c1 : i32
    %from = mla.load %indptr[%seq] : !ints[i32] -> i32
    %to = mla.load %indptr[%next_seq] : !ints[i32] -> i32
    %span = arith.subi %to, %from : i32
    %count = arith.minsi %span, %listed : i32
    scf.yield %from, %count : i32, i32
  }
  %most_entries = arith.divui %longest, %entry_tokens : i32
  %some = arith.maxsi %entries, %c0 : i32
  %bounded = arith.minsi %some, %most_entries : i32
  %room = arith.muli %bounded, %entry_tokens : i32
  %length = scf.if %has_lengths -> i32 {
    %lens = mla.view %kv_lens[%batch] : !ints
    %given = mla.load %lens[%seq] : !ints[i32] -> i32
    %positive = arith.maxsi %given, %c0 : i32
    %fitting = arith.minsi %positive, %room : i32
    scf.yield %fitting : i32
  } else {
    scf.yield %room : i32
  }
  return %first, %length : i32, i32
}

// The page and the offset in it of each place in a sequence. From `end` on, the page is -1.
func.func private @locate(%place: !kv_i32, %end: i32, %first_entry: i32, %list: !ints) -> (!kv_i32, !kv_i32) {
  %none = arith.constant -1 : i32
  %page_size = mla.param "page_size" : i32
  %entry_tokens = mla.param "entry_tokens" : i32
  %indexed = mla.param "indexed" : i1
  %page_size_t = mla.splat %page_size : !kv_i32
  %entry_tokens_t = mla.splat %entry_tokens : !kv_i32
  %first_entry_t = mla.splat %first_entry : !kv_i32
  %nth = arith.divui %place, %entry_tokens_t : !kv_i32
  %entry = arith.addi %first_entry_t, %nth : !kv_i32
  %named = scf.if %indexed -> !kv_i32 {
    %listed = mla.load %list[%entry] : !ints[!kv_i32] -> !kv_i32
    scf.yield %listed : !kv_i32
  } else {
    scf.yield %entry : !kv_i32
  }
  %names_pages = arith.cmpi eq, %entry_tokens, %page_size : i32
  %page, %offset = scf.if %names_pages -> (!kv_i32, !kv_i32) {
    %within = arith.remui %place, %page_size_t : !kv_i32
    scf.yield %named, %within : !kv_i32, !kv_i32
  } else {
    // As an unsigned number, slot -1 lies past every pool.
    %holder = arith.divui %named, %page_size_t : !kv_i32
    %within = arith.remui %named, %page_size_t : !kv_i32
    scf.yield %holder, %within : !kv_i32, !kv_i32
  }
  %end_t = mla.splat %end : !kv_i32
  %none_t = mla.splat %none : !kv_i32
  %inside = arith.cmpi slt, %place, %end_t : !kv_i32
  %seen = arith.select %inside, %page, %none_t : !kv_i1, !kv_i32
  return %seen, %offset : !kv_i32, !kv_i32
}

}

// What a plan does on the device, once for all layers.

!ints = !mla.view<1, i32>
!indptr = !mla.view<1, "indptr_type">
!lens = !mla.view<1, "lens_type">
!extra_indptr = !mla.view<1, "extra_indptr_type">
!extra_lens = !mla.view<1, "extra_lens_type">
!stretch = tensor<?xi32, ["stretch"]>
!flags = tensor<?xi1, ["stretch"]>
!run = tensor<?xi32, ["run"]>
!pairs = tensor<?x?xi32, ["run", "run"]>

// The addressing is pages.mlir's. `most` is the most tokens of a sequence that the tiles of a window cover.
module attributes {mla.params = {
  entry_tokens = 1 : i32, tabled = false, has_lengths = true, indptr_type = i32, lens_type = i32,
  has_extra = false, most = 536870912 : i32, tile = 32 : i32, grain = 5 : i32, stretch = 512 : i32, run = 32 : i32,
  // Unless `short_splits` is 0, work is counted in a deterministic call's splits: one for each `short_tokens`, up to
  // `short_splits`, or if that is more, one for each `long_tokens`, up to `long_splits`.
  short_splits = 0 : i32, short_tokens = 256 : i32, long_splits = 128 : i32, long_tokens = 512 : i32
}} {

func.func private @extra_lengths(!stretch, !extra_indptr, !extra_lens, i32) -> !stretch attributes {
  mla.name = "lengths",
  mla.with = {entry_tokens = "extra_entry_tokens", tabled = "extra_tabled", has_lengths = "extra_has_lengths",
              indptr_type = "extra_indptr_type", lens_type = "extra_lens_type"}}
func.func private @run_units(i32, i32, !indptr, !lens, i32, !extra_indptr, !extra_lens, i32) -> !run
    attributes {mla.name = "units", mla.with = {stretch = "run"}}

// Writes the running total of the sequences' work, for line.mlir. `starts` has batch + 1 entries, and a program
// writes `each`, a multiple of `run`. `room` is the most tokens that a sequence can own.
func.func @plan(%kv_indptr: !indptr, %kv_lens: !lens, %room: i32, %extra_indptr: !extra_indptr,
                %extra_lens: !extra_lens, %extra_room: i32, %starts: !ints, %each: i32) {
  %c0 = arith.constant 0 : i32
  %stretch = mla.param "stretch" : i32
  %run = mla.param "run" : i32
  %program = mla.program_id 0
  %first = arith.muli %program, %each : i32
  %end = arith.addi %first, %each : i32

  %nothing = mla.splat %c0 : !stretch
  %totals = scf.for %at = %c0 to %first step %stretch iter_args(%so_far = %nothing) -> !stretch : i32 {
    %units = func.call @units(%at, %first, %kv_indptr, %kv_lens, %room, %extra_indptr, %extra_lens, %extra_room)
        : (i32, i32, !indptr, !lens, i32, !extra_indptr, !extra_lens, i32) -> !stretch
    %more = arith.addi %so_far, %units : !stretch
    scf.yield %more : !stretch
  }
  %earlier = mla.reduce add %totals : !stretch -> i32

  scf.for %at = %first to %end step %run iter_args(%base = %earlier) -> i32 : i32 {
    %units = func.call @run_units(%at, %end, %kv_indptr, %kv_lens, %room, %extra_indptr, %extra_lens, %extra_room)
        : (i32, i32, !indptr, !lens, i32, !extra_indptr, !extra_lens, i32) -> !run
    %seq = mla.range %at : !run
    %own = mla.broadcast %seq along 1 : !run to !pairs
    %other = mla.broadcast %seq along 0 : !run to !pairs
    %other_units = mla.broadcast %units along 0 : !run to !pairs
    %zeros = mla.splat %c0 : !pairs
    %is_before = arith.cmpi slt, %other, %own : !pairs
    %counted = arith.select %is_before, %other_units, %zeros : tensor<?x?xi1, ["run", "run"]>, !pairs
    %within = mla.reduce add %counted along 1 : !pairs -> !run
    %base_r = mla.splat %base : !run
    %start = arith.addi %base_r, %within : !run
    mla.store %start, %starts[%seq] : !run -> !ints[!run]
    %all = mla.reduce add %units : !run -> i32
    %next = arith.addi %base, %all : i32
    scf.yield %next : i32
  }
  return
}

// The work of the sequences from `at` on, in units of 2^grain tokens, and 0 from `end` on. It may be too much, as
// decode.mlir ends an item where its sequence does.
func.func private @units(%at: i32, %end: i32, %indptr: !indptr, %lens: !lens, %room: i32,
                         %extra_indptr: !extra_indptr, %extra_lens: !extra_lens, %extra_room: i32) -> !stretch {
  %c0 = arith.constant 0 : i32
  %most = mla.param "most" : i32
  %tile = mla.param "tile" : i32
  %grain = mla.param "grain" : i32
  %has_extra = mla.param "has_extra" : i1
  %seq = mla.range %at : !stretch
  %length = func.call @lengths(%seq, %indptr, %lens, %room) : (!stretch, !indptr, !lens, i32) -> !stretch
  %most_s = mla.splat %most : !stretch
  %seen = arith.minui %length, %most_s : !stretch
  %span = scf.if %has_extra -> !stretch {
    %extra = func.call @extra_lengths(%seq, %extra_indptr, %extra_lens, %extra_room)
        : (!stretch, !extra_indptr, !extra_lens, i32) -> !stretch
    %tile_s = mla.splat %tile : !stretch
    %tiles = arith.ceildivui %seen, %tile_s : !stretch
    %extra_at = arith.muli %tiles, %tile_s : !stretch
    %both = arith.addi %extra_at, %extra : !stretch
    scf.yield %both : !stretch
  } else {
    scf.yield %seen : !stretch
  }
  %grain_s = mla.splat %grain : !stretch
  %end_s = mla.splat %end : !stretch
  %zeros = mla.splat %c0 : !stretch
  %short_splits = mla.param "short_splits" : i32
  %in_splits = arith.cmpi sgt, %short_splits, %c0 : i32
  %units = scf.if %in_splits -> !stretch {
    %cuts = func.call @cuts(%span) : (!stretch) -> !stretch
    scf.yield %cuts : !stretch
  } else {
    %grains = arith.shrui %span, %grain_s : !stretch
    scf.yield %grains : !stretch
  }
  %counts = arith.cmpi slt, %seq, %end_s : !stretch
  %counted = arith.select %counts, %units, %zeros : !flags, !stretch
  return %counted : !stretch
}

// One fewer than the splits, as line.mlir adds a unit to each sequence.
func.func private @cuts(%span: !stretch) -> !stretch {
  %short_splits = mla.param "short_splits" : i32
  %short_tokens = mla.param "short_tokens" : i32
  %long_splits = mla.param "long_splits" : i32
  %long_tokens = mla.param "long_tokens" : i32
  %short = func.call @cuts_every(%span, %short_tokens, %short_splits) : (!stretch, i32, i32) -> !stretch
  %long = func.call @cuts_every(%span, %long_tokens, %long_splits) : (!stretch, i32, i32) -> !stretch
  %cuts = arith.maxui %short, %long : !stretch
  return %cuts : !stretch
}

func.func private @cuts_every(%span: !stretch, %tokens: i32, %most_splits: i32) -> !stretch {
  %c1 = arith.constant 1 : i32
  %most_cuts = arith.subi %most_splits, %c1 : i32
  %ones = mla.splat %c1 : !stretch
  %tokens_s = mla.splat %tokens : !stretch
  %most_cuts_s = mla.splat %most_cuts : !stretch
  %some = arith.maxui %span, %ones : !stretch
  %last = arith.subi %some, %ones : !stretch
  %cuts = arith.divui %last, %tokens_s : !stretch
  %bounded = arith.minui %cuts, %most_cuts_s : !stretch
  return %bounded : !stretch
}

func.func private @lengths(%seq: !stretch, %indptr: !indptr, %lens: !lens, %room: i32) -> !stretch {
  %c1 = arith.constant 1 : i32
  %entry_tokens = mla.param "entry_tokens" : i32
  %tabled = mla.param "tabled" : i1
  %has_lengths = mla.param "has_lengths" : i1
  %room_s = mla.splat %room : !stretch
  %length = scf.if %has_lengths -> !stretch {
    %given = mla.load %lens[%seq] : !lens[!stretch] -> !stretch
    scf.yield %given : !stretch
  } else {
    %ones = mla.splat %c1 : !stretch
    %entry_tokens_s = mla.splat %entry_tokens : !stretch
    %next_seq = arith.addi %seq, %ones : !stretch
    %from = mla.load %indptr[%seq] : !indptr[!stretch] -> !stretch
    %to = mla.load %indptr[%next_seq] : !indptr[!stretch] -> !stretch
    %entries = arith.subi %to, %from : !stretch
    %owned = arith.muli %entries, %entry_tokens_s : !stretch
    %full = arith.select %tabled, %room_s, %owned : !stretch
    scf.yield %full : !stretch
  }
  %bounded = arith.minui %length, %room_s : !stretch
  return %bounded : !stretch
}

// Zeroes the counters of fused.mlir. A program writes `stretch` of them.
func.func @clear(%counters: !ints {mla.align = 4}) {
  %c0 = arith.constant 0 : i32
  %stretch = mla.param "stretch" : i32
  %program = mla.program_id 0
  %first = arith.muli %program, %stretch : i32
  %zeros = mla.splat %c0 : !stretch
  mla.store %zeros, %counters[%first] : !stretch -> !ints[i32]
  return
}

}

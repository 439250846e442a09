// A batch's sequences laid end to end, in units of 2^grain tokens, with one more unit each for their fixed cost.
// Where that cost is higher, each is followed by a gap of units, which are no worker's item.

!probe_i1 = tensor<64xi1>
!probe_i32 = tensor<64xi32>
!probe_i64 = tensor<64xi64>
!starts = !mla.view<1, "starts_type">

module attributes {mla.params = {
  // `starts` is a running total of the lengths, in steps of start_tokens tokens: kv_indptr itself, or what plan.mlir
  // wrote. 0 stands for 2^grain.
  start_tokens = 1 : i32, grain = 5 : i32, starts_type = i32,
  // The second is for equal lengths, which a gap could keep from being cut alike.
  gap = 0 : i32, even_gap = 0 : i32
}} {

func.func private @batch(%starts: !starts) -> i32 {
  %c1 = arith.constant 1 : i32
  %bounds = mla.size %starts[0] : !starts
  %batch = arith.subi %bounds, %c1 : i32
  return %batch : i32
}

func.func private @holds(%seq: i32, %unit: i32, %starts: !starts) -> i1 {
  %start, %stop = func.call @extent(%seq, %starts) : (i32, !starts) -> (i32, i32)
  %begun = arith.cmpi sle, %start, %unit : i32
  %going = arith.cmpi slt, %unit, %stop : i32
  %holds = arith.andi %begun, %going : i1
  return %holds : i1
}

// Whether the first sequence has just its share of the units.
func.func private @seems_even(%starts: !starts) -> i1 {
  %c1 = arith.constant 1 : i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %first = func.call @units_before(%c1, %starts) : (i32, !starts) -> i32
  %all = func.call @units_before(%batch, %starts) : (i32, !starts) -> i32
  %if_equal = arith.muli %first, %batch : i32
  %seems_even = arith.cmpi eq, %all, %if_equal : i32
  return %seems_even : i1
}

func.func private @gap(%starts: !starts) -> i32 {
  %gap = mla.param "gap" : i32
  %even_gap = mla.param "even_gap" : i32
  %seems_even = func.call @seems_even(%starts) : (!starts) -> i1
  %units = arith.select %seems_even, %even_gap, %gap : i32
  return %units : i32
}

// Equal sequences that have no gaps need a whole number of workers each.
func.func private @usable(%workers: i32, %starts: !starts) -> i32 {
  %gap = mla.param "gap" : i32
  %own_gap = func.call @gap(%starts) : (!starts) -> i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %is_closed = arith.cmpi slt, %own_gap, %gap : i32
  %spare = arith.remui %workers, %batch : i32
  %whole = arith.subi %workers, %spare : i32
  %is_enough = arith.cmpi sle, %batch, %workers : i32
  %is_rounded = arith.andi %is_closed, %is_enough : i1
  %usable = arith.select %is_rounded, %whole, %workers : i32
  return %usable : i32
}

// The units that a sequence has beside those of its tokens.
func.func private @fixed_units(%starts: !starts) -> i32 {
  %c1 = arith.constant 1 : i32
  %gap = func.call @gap(%starts) : (!starts) -> i32
  %units = arith.addi %gap, %c1 : i32
  return %units : i32
}

// Where a sequence starts, and where the next one does.
func.func private @extent(%seq: i32, %starts: !starts) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %next_seq = arith.addi %seq, %c1 : i32
  %start = func.call @start(%seq, %starts) : (i32, !starts) -> i32
  %stop = func.call @start(%next_seq, %starts) : (i32, !starts) -> i32
  return %start, %stop : i32, i32
}

func.func private @start(%seq: i32, %starts: !starts) -> i32 {
  %units = func.call @units_before(%seq, %starts) : (i32, !starts) -> i32
  %each = func.call @fixed_units(%starts) : (!starts) -> i32
  %fixed = arith.muli %seq, %each : i32
  %start = arith.addi %units, %fixed : i32
  return %start : i32
}

// Those of the tokens alone.
func.func private @units_before(%seq: i32, %starts: !starts) -> i32 {
  %origin, %step, %shift = func.call @scale(%starts) : (!starts) -> (i32, i64, i64)
  %total = mla.load %starts[%seq] : !starts[i32] -> i32
  %steps = arith.subi %total, %origin : i32
  %wide = arith.extui %steps : i32 to i64
  %tokens = arith.muli %wide, %step : i64
  %wide_units = arith.shrui %tokens, %shift : i64
  %units = arith.trunci %wide_units : i64 to i32
  return %units : i32
}

// A running total is (total - origin) * step >> shift units.
func.func private @scale(%starts: !starts) -> (i32, i64, i64) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %start_tokens = mla.param "start_tokens" : i32
  %grain = mla.param "grain" : i32
  %origin = mla.load %starts[%c0] : !starts[i32] -> i32
  %in_units = arith.cmpi eq, %start_tokens, %c0 : i32
  %step = arith.select %in_units, %c1, %start_tokens : i32
  %shift = arith.select %in_units, %c0, %grain : i32
  %wide_step = arith.extui %step : i32 to i64
  %wide_shift = arith.extui %shift : i32 to i64
  return %origin, %wide_step, %wide_shift : i32, i64, i64
}

// The sequence that holds a unit, or `batch` past the last, by a 64-way search.
func.func private @sequence_at(%unit: i32, %starts: !starts) -> i32 {
  %seq, %same = func.call @sequences_at(%unit, %unit, %starts) : (i32, i32, !starts) -> (i32, i32)
  return %seq : i32
}

// Two searches at once, which wait for memory together.
func.func private @sequences_at(%unit: i32, %other: i32, %starts: !starts) -> (i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c6 = arith.constant 6 : i32
  %c64 = arith.constant 64 : i32
  %c4096 = arith.constant 4096 : i32
  %c262144 = arith.constant 262144 : i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %needs_second = arith.cmpi sgt, %batch, %c64 : i32
  %needs_third = arith.cmpi sgt, %batch, %c4096 : i32
  %needs_fourth = arith.cmpi sgt, %batch, %c262144 : i32
  %second = arith.extui %needs_second : i1 to i32
  %third = arith.extui %needs_third : i1 to i32
  %fourth = arith.extui %needs_fourth : i1 to i32
  %middle = arith.addi %second, %third : i32
  %last_round = arith.addi %middle, %fourth : i32
  %rounds = arith.addi %last_round, %c1 : i32
  %seq:2 = scf.for %round = %c0 to %rounds step %c1 iter_args(%from = %c0, %other_from = %c0) -> (i32, i32) : i32 {
    %left = arith.subi %last_round, %round : i32
    %bits = arith.muli %left, %c6 : i32
    %stride = arith.shli %c1, %bits : i32
    %nearer = func.call @advance(%from, %stride, %unit, %starts) : (i32, i32, i32, !starts) -> i32
    %other_nearer = func.call @advance(%other_from, %stride, %other, %starts) : (i32, i32, i32, !starts) -> i32
    scf.yield %nearer, %other_nearer : i32, i32
  }
  return %seq#0, %seq#1 : i32, i32
}

// Moves on from a sequence by as many strides, up to 64, as do not start past `unit`.
func.func private @advance(%from: i32, %stride: i32, %unit: i32, %starts: !starts) -> i32 {
  %c1 = arith.constant 1 : i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %origin, %step, %shift = func.call @scale(%starts) : (!starts) -> (i32, i64, i64)
  %from_p = mla.splat %from : !probe_i32
  %stride_p = mla.splat %stride : !probe_i32
  %unit_p = mla.splat %unit : !probe_i32
  %batch_p = mla.splat %batch : !probe_i32
  %origin_p = mla.splat %origin : !probe_i32
  %step_p = mla.splat %step : !probe_i64
  %shift_p = mla.splat %shift : !probe_i64
  %nth = mla.range %c1 : !probe_i32
  %ahead = arith.muli %nth, %stride_p : !probe_i32
  %seq = arith.addi %from_p, %ahead : !probe_i32
  %total = mla.load %starts[%seq] : !starts[!probe_i32] -> !probe_i32
  %steps = arith.subi %total, %origin_p : !probe_i32
  %wide = arith.extui %steps : !probe_i32 to !probe_i64
  %tokens = arith.muli %wide, %step_p : !probe_i64
  %wide_units = arith.shrui %tokens, %shift_p : !probe_i64
  %units = arith.trunci %wide_units : !probe_i64 to !probe_i32
  %each = func.call @fixed_units(%starts) : (!starts) -> i32
  %each_p = mla.splat %each : !probe_i32
  %fixed = arith.muli %seq, %each_p : !probe_i32
  %start = arith.addi %units, %fixed : !probe_i32
  %started = arith.cmpi sle, %start, %unit_p : !probe_i32
  %exists = arith.cmpi sle, %seq, %batch_p : !probe_i32
  %passed = arith.andi %started, %exists : !probe_i1
  %ones = arith.extui %passed : !probe_i1 to !probe_i32
  %count = mla.reduce add %ones : !probe_i32 -> i32
  %moved = arith.muli %count, %stride : i32
  %result = arith.addi %from, %moved : i32
  return %result : i32
}

}

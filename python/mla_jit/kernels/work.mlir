// How a batch is dealt out to workers. Decoding and merging both work it out
// from the same numbers, so nothing has to pass between them but partials.
//
// When `balanced`, the sequences are laid end to end on a line, in units of
// 2^grain tokens with one more unit each for their fixed cost, and the line is
// cut into equal shares:
//
//     sequences  |0    |1                        |2 |3   |
//     workers    |0          |1          |2          |3  ...
//
// Only a worker's first and last sequence can be cut, so it has two slots for
// partials: `worker` for a sequence that began earlier, and `workers + worker`
// for one that goes on. The line must stay under 2^32 / workers units.
//
// Otherwise each sequence has `splits` workers, each with a slot, and its cuts
// depend on its own length alone. They fall on multiples of 2^grain tokens.

!probe_i1 = tensor<64xi1>
!probe_i32 = tensor<64xi32>
!probe_i64 = tensor<64xi64>
!ints = !mla.view<1, i32>

module attributes {mla.params = {
  balanced = true,
  // `starts` is a running total of the lengths, in steps of this many tokens:
  // kv_indptr itself, or what plan.mlir wrote. 0 stands for 2^grain.
  start_tokens = 1 : i32,
  // Without qo_indptr every sequence has q_len queries.
  ragged = false, q_len = 1 : i32
}} {

// The first sequence that a worker has an item of, one past its last, and the
// ends of its share of the line.
func.func private @sequences_of(%worker: i32, %workers: i32, %starts: !ints, %batch: i32,
                                %splits: i32, %grain: i32) -> (i32, i32, i32, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %first, %last, %share_from, %share_to = scf.if %balanced -> (i32, i32, i32, i32) {
    %from, %to = func.call @share(%worker, %workers, %starts, %batch, %grain) : (i32, i32, !ints, i32, i32) -> (i32, i32)
    %final = arith.subi %to, %c1 : i32
    %low = arith.muli %worker, %batch : i32
    %high = arith.addi %low, %batch : i32
    %below_high = arith.subi %high, %c1 : i32
    %even_first = arith.divui %low, %workers : i32
    %even_last = arith.divui %below_high, %workers : i32
    // The guess is right when the lengths are about equal, and saves a search.
    %first_right = func.call @holds(%even_first, %from, %starts, %grain) : (i32, i32, !ints, i32) -> i1
    %last_right = func.call @holds(%even_last, %final, %starts, %grain) : (i32, i32, !ints, i32) -> i1
    %right = arith.andi %first_right, %last_right : i1
    %a, %b = scf.if %right -> (i32, i32) {
      scf.yield %even_first, %even_last : i32, i32
    } else {
      %found_first = func.call @sequence_at(%from, %starts, %batch, %grain) : (i32, !ints, i32, i32) -> i32
      %found_last = func.call @sequence_at(%final, %starts, %batch, %grain) : (i32, !ints, i32, i32) -> i32
      scf.yield %found_first, %found_last : i32, i32
    }
    scf.yield %a, %b, %from, %to : i32, i32, i32, i32
  } else {
    %seq = arith.divui %worker, %splits : i32
    scf.yield %seq, %seq, %c1, %c1 : i32, i32, i32, i32
  }
  %past = arith.addi %last, %c1 : i32
  %end = arith.minsi %past, %batch : i32
  return %first, %end, %share_from, %share_to : i32, i32, i32, i32
}

// A worker's part of a sequence: its first token and its end, whether that is
// the whole sequence, and if not, the slot for its partial.
func.func private @item(%worker: i32, %workers: i32, %from: i32, %to: i32, %seq: i32, %length: i32,
                        %starts: !ints, %splits: i32, %grain: i32) -> (i32, i32, i1, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %first_unit, %end_unit, %whole, %slot = scf.if %balanced -> (i32, i32, i1, i32) {
    %start, %stop = func.call @extent(%seq, %starts, %grain) : (i32, !ints, i32) -> (i32, i32)
    %begins_here = arith.cmpi sge, %start, %from : i32
    %ends_here = arith.cmpi sle, %stop, %to : i32
    %all = arith.andi %begins_here, %ends_here : i1
    %second_slot = arith.addi %workers, %worker : i32
    %own_slot = arith.select %begins_here, %second_slot, %worker : i32
    %low = arith.maxsi %from, %start : i32
    %high = arith.minsi %to, %stop : i32
    %a = arith.subi %low, %start : i32
    %b = arith.subi %high, %start : i32
    scf.yield %a, %b, %all, %own_slot : i32, i32, i1, i32
  } else {
    %split = arith.remui %worker, %splits : i32
    %step = arith.shli %splits, %grain : i32
    %units = arith.ceildivui %length, %step : i32
    %a = arith.muli %split, %units : i32
    %b = arith.addi %a, %units : i32
    %all = arith.cmpi eq, %splits, %c1 : i32
    scf.yield %a, %b, %all, %split : i32, i32, i1, i32
  }
  %first_token = arith.shli %first_unit, %grain : i32
  %end_token = arith.shli %end_unit, %grain : i32
  %begin = arith.maxsi %first_token, %c0 : i32
  %end = arith.minsi %end_token, %length : i32
  return %begin, %end, %whole, %slot : i32, i32, i1, i32
}

// The sequence that goes on past a worker's share: its first worker, its number of partials, and
// how many workers get it from this function. The number of partials is 0 if none goes on.
func.func private @cut_after(%worker: i32, %workers: i32, %starts: !ints, %batch: i32, %splits: i32, %grain: i32) -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %seq, %first, %count, %sharers = scf.if %balanced -> (i32, i32, i32, i32) {
    %from, %to = func.call @share(%worker, %workers, %starts, %batch, %grain) : (i32, i32, !ints, i32, i32) -> (i32, i32)
    %next = arith.addi %worker, %c1 : i32
    %scaled = arith.muli %next, %batch : i32
    %guess = arith.divui %scaled, %workers : i32
    %right = func.call @holds(%guess, %to, %starts, %grain) : (i32, i32, !ints, i32) -> i1
    %found = scf.if %right -> i32 {
      scf.yield %guess : i32
    } else {
      %searched = func.call @sequence_at(%to, %starts, %batch, %grain) : (i32, !ints, i32, i32) -> i32
      scf.yield %searched : i32
    }
    %begun_by, %cuts = func.call @cuts_of(%found, %workers, %starts, %batch, %grain) : (i32, i32, !ints, i32, i32) -> (i32, i32)
    %parts = arith.addi %cuts, %c1 : i32
    %begun = arith.cmpi sle, %begun_by, %worker : i32
    %exists = arith.cmpi slt, %found, %batch : i32
    %is_cut = arith.andi %begun, %exists : i1
    %partials = arith.select %is_cut, %parts, %c0 : i32
    scf.yield %found, %begun_by, %partials, %cuts : i32, i32, i32, i32
  } else {
    %own = arith.divui %worker, %splits : i32
    %begun_by = arith.muli %own, %splits : i32
    scf.yield %own, %begun_by, %splits, %splits : i32, i32, i32, i32
  }
  return %seq, %first, %count, %sharers : i32, i32, i32, i32
}

// A sequence's first worker and its number of workers, each of which has an item of it.
func.func private @workers_of(%seq: i32, %workers: i32, %starts: !ints, %batch: i32, %splits: i32, %grain: i32) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %first, %count = scf.if %balanced -> (i32, i32) {
    %worker, %cuts = func.call @cuts_of(%seq, %workers, %starts, %batch, %grain) : (i32, i32, !ints, i32, i32) -> (i32, i32)
    %parts = arith.addi %cuts, %c1 : i32
    scf.yield %worker, %parts : i32, i32
  } else {
    %worker = arith.muli %seq, %splits : i32
    scf.yield %worker, %splits : i32, i32
  }
  return %first, %count : i32, i32
}

// The slot of the nth partial of the sequence whose first worker is `first`.
func.func private @slot_of(%nth: i32, %first: i32, %workers: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %balanced = mla.param "balanced" : i1
  %begins = arith.cmpi eq, %nth, %c0 : i32
  %ahead = arith.select %begins, %workers, %nth : i32
  %on_line = arith.addi %first, %ahead : i32
  %slot = arith.select %balanced, %on_line, %nth : i32
  return %slot : i32
}

// The worker whose share holds a sequence's start, and how many later shares begin within it.
func.func private @cuts_of(%seq: i32, %workers: i32, %starts: !ints, %batch: i32, %grain: i32) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %start, %stop = func.call @extent(%seq, %starts, %grain) : (i32, !ints, i32) -> (i32, i32)
  %line = func.call @line(%workers, %starts, %batch, %grain) : (i32, !ints, i32, i32) -> i32
  %after_start = arith.addi %start, %c1 : i32
  %first = func.call @worker_before(%after_start, %workers, %line) : (i32, i32, i32) -> i32
  %last = func.call @worker_before(%stop, %workers, %line) : (i32, i32, i32) -> i32
  %cuts = arith.subi %last, %first : i32
  return %first, %cuts : i32, i32
}

// A sequence's first query token, its number of queries, and its first token in a slot of partials.
func.func private @queries_of(%seq: i32, %qo_indptr: !mla.ptr, %batch: i32) -> (i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %q_len = mla.param "q_len" : i32
  %ragged = mla.param "ragged" : i1
  %balanced = mla.param "balanced" : i1
  %first, %count, %origin = scf.if %ragged -> (i32, i32, i32) {
    %bounds = arith.addi %batch, %c1 : i32
    %indptr = mla.view %qo_indptr[%bounds] : !ints
    %next_seq = arith.addi %seq, %c1 : i32
    %base = mla.load %indptr[%c0] : !ints[i32] -> i32
    %from = mla.load %indptr[%seq] : !ints[i32] -> i32
    %to = mla.load %indptr[%next_seq] : !ints[i32] -> i32
    %span = arith.subi %to, %from : i32
    %bounded = arith.minsi %span, %q_len : i32
    scf.yield %from, %bounded, %base : i32, i32, i32
  } else {
    %from = arith.muli %seq, %q_len : i32
    scf.yield %from, %q_len, %c0 : i32, i32, i32
  }
  %in_batch = arith.subi %first, %origin : i32
  %in_slot = arith.select %balanced, %c0, %in_batch : i32
  return %first, %count, %in_slot : i32, i32, i32
}

// The line's length. Every worker gets at least one unit, so none is skipped in a cut sequence.
func.func private @line(%workers: i32, %starts: !ints, %batch: i32, %grain: i32) -> i32 {
  %total, %unused = func.call @extent(%batch, %starts, %grain) : (i32, !ints, i32) -> (i32, i32)
  %line = arith.maxsi %total, %workers : i32
  return %line : i32
}

func.func private @share(%worker: i32, %workers: i32, %starts: !ints, %batch: i32, %grain: i32) -> (i32, i32) {
  %line = func.call @line(%workers, %starts, %batch, %grain) : (i32, !ints, i32, i32) -> i32
  %low = arith.muli %worker, %line : i32
  %high = arith.addi %low, %line : i32
  %from = arith.divui %low, %workers : i32
  %to = arith.divui %high, %workers : i32
  return %from, %to : i32, i32
}

// The worker whose share holds the unit just before `unit`.
func.func private @worker_before(%unit: i32, %workers: i32, %line: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %scaled = arith.muli %unit, %workers : i32
  %below = arith.subi %scaled, %c1 : i32
  %worker = arith.divui %below, %line : i32
  %bounded = arith.minui %worker, %workers : i32
  return %bounded : i32
}

func.func private @holds(%seq: i32, %unit: i32, %starts: !ints, %grain: i32) -> i1 {
  %start, %stop = func.call @extent(%seq, %starts, %grain) : (i32, !ints, i32) -> (i32, i32)
  %begun = arith.cmpi sle, %start, %unit : i32
  %going = arith.cmpi slt, %unit, %stop : i32
  %holds = arith.andi %begun, %going : i1
  return %holds : i1
}

// Where a sequence starts and stops on the line.
func.func private @extent(%seq: i32, %starts: !ints, %grain: i32) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %next_seq = arith.addi %seq, %c1 : i32
  %start = func.call @start(%seq, %starts, %grain) : (i32, !ints, i32) -> i32
  %stop = func.call @start(%next_seq, %starts, %grain) : (i32, !ints, i32) -> i32
  return %start, %stop : i32, i32
}

func.func private @start(%seq: i32, %starts: !ints, %grain: i32) -> i32 {
  %origin, %step, %shift = func.call @scale(%starts, %grain) : (!ints, i32) -> (i32, i64, i64)
  %total = mla.load %starts[%seq] : !ints[i32] -> i32
  %steps = arith.subi %total, %origin : i32
  %wide = arith.extui %steps : i32 to i64
  %tokens = arith.muli %wide, %step : i64
  %wide_units = arith.shrui %tokens, %shift : i64
  %units = arith.trunci %wide_units : i64 to i32
  %start = arith.addi %units, %seq : i32
  return %start : i32
}

// A running total is (total - origin) * step >> shift units.
func.func private @scale(%starts: !ints, %grain: i32) -> (i32, i64, i64) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %start_tokens = mla.param "start_tokens" : i32
  %origin = mla.load %starts[%c0] : !ints[i32] -> i32
  %in_units = arith.cmpi eq, %start_tokens, %c0 : i32
  %step = arith.select %in_units, %c1, %start_tokens : i32
  %shift = arith.select %in_units, %c0, %grain : i32
  %wide_step = arith.extui %step : i32 to i64
  %wide_shift = arith.extui %shift : i32 to i64
  return %origin, %wide_step, %wide_shift : i32, i64, i64
}

// The sequence that holds a unit, or `batch` past the last, by a 64-way search.
func.func private @sequence_at(%unit: i32, %starts: !ints, %batch: i32, %grain: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c6 = arith.constant 6 : i32
  %c64 = arith.constant 64 : i32
  %c4096 = arith.constant 4096 : i32
  %over_64 = arith.cmpi sgt, %batch, %c64 : i32
  %over_4096 = arith.cmpi sgt, %batch, %c4096 : i32
  %second = arith.extui %over_64 : i1 to i32
  %third = arith.extui %over_4096 : i1 to i32
  %last_round = arith.addi %second, %third : i32
  %rounds = arith.addi %last_round, %c1 : i32
  %seq = scf.for %round = %c0 to %rounds step %c1 iter_args(%from = %c0) -> i32 : i32 {
    %left = arith.subi %last_round, %round : i32
    %bits = arith.muli %left, %c6 : i32
    %stride = arith.shli %c1, %bits : i32
    %nearer = func.call @advance(%from, %stride, %unit, %starts, %batch, %grain) : (i32, i32, i32, !ints, i32, i32) -> i32
    scf.yield %nearer : i32
  }
  return %seq : i32
}

// Moves on from a sequence by as many strides, up to 64, as do not start past `unit`.
func.func private @advance(%from: i32, %stride: i32, %unit: i32, %starts: !ints, %batch: i32, %grain: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %origin, %step, %shift = func.call @scale(%starts, %grain) : (!ints, i32) -> (i32, i64, i64)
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
  %total = mla.load %starts[%seq] : !ints[!probe_i32] -> !probe_i32
  %steps = arith.subi %total, %origin_p : !probe_i32
  %wide = arith.extui %steps : !probe_i32 to !probe_i64
  %tokens = arith.muli %wide, %step_p : !probe_i64
  %wide_units = arith.shrui %tokens, %shift_p : !probe_i64
  %units = arith.trunci %wide_units : !probe_i64 to !probe_i32
  %start = arith.addi %units, %seq : !probe_i32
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

// How a batch is dealt out to workers. Decoding and merging both work it out from the same numbers, so nothing has to
// pass between them but partials.
//
// When `balanced` (Stream-K), the sequences are laid end to end on line.mlir's line, which is cut into equal shares:
//
//     sequences  |0    |1                        |2 |3   |
//     workers    |0          |1          |2          |3  ...
//
// Only a worker's first and last sequence can be cut, so it has two slots for partials: `worker` for a sequence that
// began earlier, and `workers + worker` for one that goes on.
//
// With a `stride`, the work is deterministic too. A unit of the line is then a split, and plan.mlir counts a sequence's
// splits from its own length alone. Each has the slot of its number, and a worker takes every `stride`th:
//
//     sequences  |0   |1                  |2   |3        |
//     workers    |0   |1   |2   |0   |1   |2   |0   |1   |
//
// Unless `balanced`, each sequence has a split for each slot, and each split a worker. With a `stride`, a worker again
// takes every `stride`th. All cuts fall on multiples of 2^grain tokens.

!starts = !mla.view<1, "starts_type">

// An f32 accumulator is accurate for `longest_share` units. If the line could be too long for that, there are slots and
// programs for several `rounds` of workers, and only as many as the line needs get a share.
// With `stale_starts`, sequences may have grown since the line was laid, and their last item takes the rest.
module attributes {mla.params = {
  balanced = true, rounds = 1 : i32, longest_share = 16384 : i32, stride = 0 : i32, stale_starts = false
}} {

func.func private @batch(!starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @gap(!starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @usable(i32, !starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @extent(i32, !starts) -> (i32, i32) attributes {mla.from = "line.mlir"}
func.func private @holds(i32, i32, !starts) -> i1 attributes {mla.from = "line.mlir"}
func.func private @sequence_at(i32, !starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @sequences_at(i32, i32, !starts) -> (i32, i32) attributes {mla.from = "line.mlir"}

func.func private @is_dealt() -> i1 {
  %c0 = arith.constant 0 : i32
  %stride = mla.param "stride" : i32
  %dealt = arith.cmpi sgt, %stride, %c0 : i32
  return %dealt : i1
}

// A worker has an item at each turn. Its first turn, one past its last, and the ends of its share of the line.
func.func private @turns_of(%worker: i32, %slots: i32, %starts: !starts) -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %stride = mla.param "stride" : i32
  %dealt = func.call @is_dealt() : () -> i1
  %turns:4 = scf.if %dealt -> (i32, i32, i32, i32) {
    %balanced = mla.param "balanced" : i1
    %splits = scf.if %balanced -> i32 {
      %planned, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
      scf.yield %planned : i32
    } else {
      %batch = func.call @batch(%starts) : (!starts) -> i32
      %equal = arith.muli %batch, %slots : i32
      scf.yield %equal : i32
    }
    %ahead = arith.subi %splits, %worker : i32
    %left = arith.maxsi %ahead, %c0 : i32
    %count = arith.ceildivui %left, %stride : i32
    scf.yield %c0, %count, %c0, %c0 : i32, i32, i32, i32
  } else {
    %own:4 = func.call @sequences_of(%worker, %slots, %starts) : (i32, i32, !starts) -> (i32, i32, i32, i32)
    scf.yield %own#0, %own#1, %own#2, %own#3 : i32, i32, i32, i32
  }
  return %turns#0, %turns#1, %turns#2, %turns#3 : i32, i32, i32, i32
}

func.func private @split_at(%worker: i32, %turn: i32) -> i32 {
  %stride = mla.param "stride" : i32
  %dealt = arith.muli %turn, %stride : i32
  %split = arith.addi %dealt, %worker : i32
  return %split : i32
}

func.func private @sequence_of(%worker: i32, %turn: i32, %slots: i32, %starts: !starts) -> i32 {
  %dealt = func.call @is_dealt() : () -> i1
  %balanced = mla.param "balanced" : i1
  %planned = arith.andi %dealt, %balanced : i1
  %split = func.call @split_at(%worker, %turn) : (i32, i32) -> i32
  %seq = scf.if %planned -> i32 {
    %found = func.call @sequence_at(%split, %starts) : (i32, !starts) -> i32
    scf.yield %found : i32
  } else {
    %owner = arith.divui %split, %slots : i32
    %own = arith.select %dealt, %owner, %turn : i32
    scf.yield %own : i32
  }
  return %seq : i32
}

// The turns of a worker that takes neighbouring sequences are their numbers.
func.func private @sequences_of(%worker: i32, %slots: i32, %starts: !starts) -> (i32, i32, i32, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %first, %last, %share_from, %share_to = scf.if %balanced -> (i32, i32, i32, i32) {
    %workers, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
    %from, %to = func.call @share(%worker, %workers, %line) : (i32, i32, i32) -> (i32, i32)
    // A share that begins in a gap has nothing of the sequence before it.
    %gap = func.call @gap(%starts) : (!starts) -> i32
    %past_gap = arith.addi %from, %gap : i32
    %final = arith.subi %to, %c1 : i32
    %even_first, %even_last = func.call @even_share(%worker, %workers, %batch) : (i32, i32, i32) -> (i32, i32)
    %first_right = func.call @holds(%even_first, %past_gap, %starts) : (i32, i32, !starts) -> i1
    %last_right = func.call @holds(%even_last, %final, %starts) : (i32, i32, !starts) -> i1
    %right = arith.andi %first_right, %last_right : i1
    %a, %b = scf.if %right -> (i32, i32) {
      scf.yield %even_first, %even_last : i32, i32
    } else {
      %found:2 = func.call @sequences_at(%past_gap, %final, %starts) : (i32, i32, !starts) -> (i32, i32)
      scf.yield %found#0, %found#1 : i32, i32
    }
    scf.yield %a, %b, %from, %to : i32, i32, i32, i32
  } else {
    %seq = arith.divui %worker, %slots : i32
    scf.yield %seq, %seq, %c1, %c1 : i32, i32, i32, i32
  }
  %past = arith.addi %last, %c1 : i32
  %end = arith.minsi %past, %batch : i32
  return %first, %end, %share_from, %share_to : i32, i32, i32, i32
}

// A worker's part of a sequence's `span` tokens: its first and its end, whether that is the whole sequence, and if
// not, the slot for its partial.
func.func private @item(%worker: i32, %turn: i32, %slots: i32, %from: i32, %to: i32, %seq: i32, %span: i32,
                        %starts: !starts) -> (i32, i32, i1, i32) {
  %dealt = func.call @is_dealt() : () -> i1
  %balanced = mla.param "balanced" : i1
  %planned = arith.andi %dealt, %balanced : i1
  %split = func.call @split_at(%worker, %turn) : (i32, i32) -> i32
  %item:4 = scf.if %planned -> (i32, i32, i1, i32) {
    %begin, %end, %whole = func.call @split(%split, %seq, %span, %starts) : (i32, i32, i32, !starts) -> (i32, i32, i1)
    scf.yield %begin, %end, %whole, %split : i32, i32, i1, i32
  } else {
    %own:4 = func.call @part(%split, %slots, %from, %to, %seq, %span, %starts)
        : (i32, i32, i32, i32, i32, i32, !starts) -> (i32, i32, i1, i32)
    scf.yield %own#0, %own#1, %own#2, %own#3 : i32, i32, i1, i32
  }
  return %item#0, %item#1, %item#2, %item#3 : i32, i32, i1, i32
}

// A sequence's first splits take a grain more than the others, if they cannot be equal.
func.func private @split(%split: i32, %seq: i32, %span: i32, %starts: !starts) -> (i32, i32, i1) {
  %c1 = arith.constant 1 : i32
  %grain = mla.param "grain" : i32
  %start, %stop = func.call @extent(%seq, %starts) : (i32, !starts) -> (i32, i32)
  %nth = arith.subi %split, %start : i32
  %on_line = arith.subi %stop, %start : i32
  %count = arith.maxsi %on_line, %c1 : i32
  %tokens = arith.shli %c1, %grain : i32
  %grains = arith.ceildivui %span, %tokens : i32
  %each = arith.divui %grains, %count : i32
  %longer = arith.remui %grains, %count : i32
  %equal = arith.muli %nth, %each : i32
  %added = arith.minui %nth, %longer : i32
  %first = arith.addi %equal, %added : i32
  %is_longer = arith.cmpi ult, %nth, %longer : i32
  %one_more = arith.extui %is_longer : i1 to i32
  %own = arith.addi %each, %one_more : i32
  %past = arith.addi %first, %own : i32
  %begin = arith.shli %first, %grain : i32
  %end = arith.shli %past, %grain : i32
  %whole = arith.cmpi eq, %count, %c1 : i32
  return %begin, %end, %whole : i32, i32, i1
}

func.func private @part(%worker: i32, %slots: i32, %from: i32, %to: i32, %seq: i32, %span: i32, %starts: !starts)
    -> (i32, i32, i1, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %grain = mla.param "grain" : i32
  %first_unit, %end_unit, %whole, %slot = scf.if %balanced -> (i32, i32, i1, i32) {
    %workers = arith.shrui %slots, %c1 : i32
    %start, %stop = func.call @before_gap(%seq, %starts) : (i32, !starts) -> (i32, i32)
    %begins_here = arith.cmpi sge, %start, %from : i32
    %ends_here = arith.cmpi sle, %stop, %to : i32
    %all = arith.andi %begins_here, %ends_here : i1
    %second_slot = arith.addi %workers, %worker : i32
    %own_slot = arith.select %begins_here, %second_slot, %worker : i32
    %low = arith.maxsi %from, %start : i32
    %high = arith.minsi %to, %stop : i32
    %a = arith.subi %low, %start : i32
    %planned = arith.subi %high, %start : i32
    %stale = mla.param "stale_starts" : i1
    %b = scf.if %stale -> i32 {
      %whole_units = arith.shrui %span, %grain : i32
      %past_span = arith.addi %whole_units, %c1 : i32
      %rest = arith.maxsi %planned, %past_span : i32
      %own = arith.select %ends_here, %rest, %planned : i32
      scf.yield %own : i32
    } else {
      scf.yield %planned : i32
    }
    scf.yield %a, %b, %all, %own_slot : i32, i32, i1, i32
  } else {
    %split = arith.remui %worker, %slots : i32
    %step = arith.shli %slots, %grain : i32
    %units = arith.ceildivui %span, %step : i32
    %a = arith.muli %split, %units : i32
    %b = arith.addi %a, %units : i32
    %all = arith.cmpi eq, %slots, %c1 : i32
    scf.yield %a, %b, %all, %split : i32, i32, i1, i32
  }
  %begin = arith.shli %first_unit, %grain : i32
  %end = arith.shli %end_unit, %grain : i32
  return %begin, %end, %whole, %slot : i32, i32, i1, i32
}

// The ends of the units that are a sequence's items.
func.func private @before_gap(%seq: i32, %starts: !starts) -> (i32, i32) {
  %start, %next = func.call @extent(%seq, %starts) : (i32, !starts) -> (i32, i32)
  %gap = func.call @gap(%starts) : (!starts) -> i32
  %stop = arith.subi %next, %gap : i32
  return %start, %stop : i32, i32
}

// A sequence's first worker and its number of workers, each of which has an item of it.
func.func private @workers_of(%seq: i32, %slots: i32, %starts: !starts) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %first, %count = scf.if %balanced -> (i32, i32) {
    %workers, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
    %start, %stop = func.call @before_gap(%seq, %starts) : (i32, !starts) -> (i32, i32)
    %first_share = func.call @share_at(%start, %workers, %line) : (i32, i32, i32) -> i32
    %final = arith.subi %stop, %c1 : i32
    %last_share = func.call @share_at(%final, %workers, %line) : (i32, i32, i32) -> i32
    %dealt = func.call @is_dealt() : () -> i1
    %worker = arith.select %dealt, %start, %first_share : i32
    %last = arith.select %dealt, %final, %last_share : i32
    %cuts = arith.subi %last, %worker : i32
    %parts = arith.addi %cuts, %c1 : i32
    scf.yield %worker, %parts : i32, i32
  } else {
    %worker = arith.muli %seq, %slots : i32
    scf.yield %worker, %slots : i32, i32
  }
  return %first, %count : i32, i32
}

// The slot of the nth partial of the sequence whose first worker is `first`.
func.func private @slot_of(%nth: i32, %first: i32, %slots: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %workers = arith.shrui %slots, %c1 : i32
  %begins = arith.cmpi eq, %nth, %c0 : i32
  %dealt = func.call @is_dealt() : () -> i1
  %first_ahead = arith.select %dealt, %c0, %workers : i32
  %ahead = arith.select %begins, %first_ahead, %nth : i32
  %on_line = arith.addi %first, %ahead : i32
  %slot = arith.select %balanced, %on_line, %nth : i32
  return %slot : i32
}

// The number of workers, and the line's length. Every worker gets a unit, so none is skipped in a cut sequence.
// The product of the two must stay under 2^32. For the merge, each dealt split counts as a worker.
func.func private @line(%slots: i32, %starts: !starts) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %rounds = mla.param "rounds" : i32
  %longest_share = mla.param "longest_share" : i32
  %most_workers = arith.shrui %slots, %c1 : i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %total, %unused = func.call @extent(%batch, %starts) : (i32, !starts) -> (i32, i32)
  %has_rounds = arith.cmpi sgt, %rounds, %c1 : i32
  %workers = scf.if %has_rounds -> i32 {
    %in_round = arith.divui %most_workers, %rounds : i32
    %round_units = arith.muli %in_round, %longest_share : i32
    %full_rounds = arith.divui %total, %round_units : i32
    %wanted = arith.addi %full_rounds, %c1 : i32
    %used = arith.minui %wanted, %rounds : i32
    %some = arith.muli %in_round, %used : i32
    scf.yield %some : i32
  } else {
    %dealt = func.call @is_dealt() : () -> i1
    %usable = func.call @usable(%most_workers, %starts) : (i32, !starts) -> i32
    %all = arith.select %dealt, %total, %usable : i32
    scf.yield %all : i32
  }
  %line = arith.maxsi %total, %workers : i32
  return %workers, %line : i32, i32
}

// The ends of the nth of a line's equal shares.
func.func private @share(%nth: i32, %shares: i32, %line: i32) -> (i32, i32) {
  %low = arith.muli %nth, %line : i32
  %high = arith.addi %low, %line : i32
  %from = arith.divui %low, %shares : i32
  %to = arith.divui %high, %shares : i32
  return %from, %to : i32, i32
}

// The share that holds a unit.
func.func private @share_at(%unit: i32, %shares: i32, %line: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %next = arith.addi %unit, %c1 : i32
  %scaled = arith.muli %next, %shares : i32
  %below = arith.subi %scaled, %c1 : i32
  %share = arith.divui %below, %line : i32
  %bounded = arith.minui %share, %shares : i32
  return %bounded : i32
}

// The nth share's first and last sequence if the lengths are about equal. A right guess saves a search.
func.func private @even_share(%nth: i32, %shares: i32, %batch: i32) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %low = arith.muli %nth, %batch : i32
  %high = arith.addi %low, %batch : i32
  %below_high = arith.subi %high, %c1 : i32
  %first = arith.divui %low, %shares : i32
  %last = arith.divui %below_high, %shares : i32
  return %first, %last : i32, i32
}

}

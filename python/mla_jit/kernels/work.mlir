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
// Otherwise each sequence has a worker for each slot, and its cuts depend on its own length alone. They fall on
// multiples of 2^grain tokens.

!starts = !mla.view<1, "starts_type">

// An f32 accumulator is accurate for `longest_share` units. If the line could be too long for that, there are slots and
// programs for several `rounds` of workers, and only as many as the line needs get a share.
module attributes {mla.params = {balanced = true, rounds = 1 : i32, longest_share = 16384 : i32}} {

func.func private @batch(!starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @extent(i32, !starts) -> (i32, i32) attributes {mla.from = "line.mlir"}
func.func private @holds(i32, i32, !starts) -> i1 attributes {mla.from = "line.mlir"}
func.func private @sequence_at(i32, !starts) -> i32 attributes {mla.from = "line.mlir"}

// The first sequence that a worker has an item of, one past its last, and the ends of its share of the line.
func.func private @sequences_of(%worker: i32, %slots: i32, %starts: !starts) -> (i32, i32, i32, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %first, %last, %share_from, %share_to = scf.if %balanced -> (i32, i32, i32, i32) {
    %workers, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
    %from, %to = func.call @share(%worker, %workers, %line) : (i32, i32, i32) -> (i32, i32)
    %final = arith.subi %to, %c1 : i32
    %even_first, %even_last = func.call @even_share(%worker, %workers, %batch) : (i32, i32, i32) -> (i32, i32)
    %first_right = func.call @holds(%even_first, %from, %starts) : (i32, i32, !starts) -> i1
    %last_right = func.call @holds(%even_last, %final, %starts) : (i32, i32, !starts) -> i1
    %right = arith.andi %first_right, %last_right : i1
    %a, %b = scf.if %right -> (i32, i32) {
      scf.yield %even_first, %even_last : i32, i32
    } else {
      %found_first = func.call @sequence_at(%from, %starts) : (i32, !starts) -> i32
      %found_last = func.call @sequence_at(%final, %starts) : (i32, !starts) -> i32
      scf.yield %found_first, %found_last : i32, i32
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
func.func private @item(%worker: i32, %slots: i32, %from: i32, %to: i32, %seq: i32, %span: i32, %starts: !starts)
    -> (i32, i32, i1, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %grain = mla.param "grain" : i32
  %first_unit, %end_unit, %whole, %slot = scf.if %balanced -> (i32, i32, i1, i32) {
    %workers = arith.shrui %slots, %c1 : i32
    %start, %stop = func.call @extent(%seq, %starts) : (i32, !starts) -> (i32, i32)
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

// A sequence's first worker and its number of workers, each of which has an item of it.
func.func private @workers_of(%seq: i32, %slots: i32, %starts: !starts) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %balanced = mla.param "balanced" : i1
  %first, %count = scf.if %balanced -> (i32, i32) {
    %workers, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
    %start, %stop = func.call @extent(%seq, %starts) : (i32, !starts) -> (i32, i32)
    %worker = func.call @share_at(%start, %workers, %line) : (i32, i32, i32) -> i32
    %final = arith.subi %stop, %c1 : i32
    %last = func.call @share_at(%final, %workers, %line) : (i32, i32, i32) -> i32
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
  %ahead = arith.select %begins, %workers, %nth : i32
  %on_line = arith.addi %first, %ahead : i32
  %slot = arith.select %balanced, %on_line, %nth : i32
  return %slot : i32
}

// The number of workers, and the line's length. Every worker gets a unit, so none is skipped in a cut sequence.
// The product of the two must stay under 2^32.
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
    scf.yield %most_workers : i32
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

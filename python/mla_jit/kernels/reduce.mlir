// Merges the partial rows that decode.mlir left, by their log-sum-exp.
//
// A team has a program for each `columns` values of each of a sequence's rows or, if the partials are few, for each
// `merge_rows` whole rows. There is a team for each sequence or, if they are fewer, for each worker. The host picks the
// tile for the partials that equal lengths would leave.
//
// A sequence that is much longer than the others leaves many more. So the line is also cut into a share for each team,
// and all the teams whose shares end in such a sequence merge it together, in taller and narrower tiles. Each program
// then loads about one tile, whatever the lengths.

!qo = !mla.view<1, "qo_type">
!starts = !mla.view<1, "starts_type">
!floats = !mla.view<1, f32>
!parts = !mla.view<4, "partial_type">
!out = !mla.view<4, "out_type">
!lse = !mla.view<3, f32>

module attributes {mla.params = {
  v_width = 512 : i32, lse_columns = 16 : i32,
  // The schedule.
  warps = 2 : i32, parts = 8 : i32, columns = 512 : i32, merge_rows = 1 : i32,
  tall_parts = 32 : i32, tall_columns = 128 : i32, tallest_parts = 128 : i32, tallest_columns = 32 : i32
}} {

func.func private @batch(!starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @extent(i32, !starts) -> (i32, i32) attributes {mla.from = "line.mlir"}
func.func private @holds(i32, i32, !starts) -> i1 attributes {mla.from = "line.mlir"}
func.func private @sequence_at(i32, !starts) -> i32 attributes {mla.from = "line.mlir"}
func.func private @is_dealt() -> i1 attributes {mla.from = "work.mlir"}
func.func private @line(i32, !starts) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @share(i32, i32, i32) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @share_at(i32, i32, i32) -> i32 attributes {mla.from = "work.mlir"}
func.func private @even_share(i32, i32, i32) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @workers_of(i32, i32, !starts) -> (i32, i32) attributes {mla.from = "work.mlir"}
func.func private @merge_rows(i32, i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse)
    attributes {mla.from = "merge_rows.mlir"}
func.func private @merge_columns(i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse)
    attributes {mla.from = "merge_columns.mlir"}
func.func private @merge_tall(i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse)
    attributes {mla.name = "merge_columns", mla.with = {parts = "tall_parts", columns = "tall_columns"}}
func.func private @merge_tallest(i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse)
    attributes {mla.name = "merge_columns", mla.with = {parts = "tallest_parts", columns = "tallest_columns"}}

// The arguments are decode.mlir's. That kernel only reads `starts` and `qo_indptr`, so all but the merge overlaps it.
func.func @reduce(
    %starts: !starts {mla.sizes = ["bounds"]},
    %parts: !parts {mla.sizes = ["slots", "part_tokens", "heads", "v_width"]},
    %qo_indptr: !qo {mla.sizes = ["bounds"]}, %sinks: !floats {mla.sizes = ["heads"]},
    %out: !out {mla.sizes = ["?", "?", "heads", "v_width"]}, %lse: !lse {mla.sizes = ["?", "?", "heads"]},
    %part_lse: !lse {mla.sizes = ["slots", "part_tokens", "lse_columns"]}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  %heads = mla.param "heads" : i32
  %q_len = mla.param "q_len" : i32
  %v_width = mla.param "v_width" : i32
  %columns = mla.param "columns" : i32
  %height = mla.param "parts" : i32
  %merge_rows = mla.param "merge_rows" : i32
  %balanced = mla.param "balanced" : i1
  %slots = mla.size %parts[0] : !parts

  %program = mla.program_id 0
  %runs = arith.ceildivui %v_width, %columns : i32
  %run = arith.remui %program, %runs : i32
  %column = arith.muli %run, %columns : i32
  %rest = arith.divui %program, %runs : i32
  %rows = arith.muli %q_len, %heads : i32
  %row_tiles = arith.ceildivui %rows, %merge_rows : i32
  %row_tile = arith.remui %rest, %row_tiles : i32
  %row = arith.muli %row_tile, %merge_rows : i32
  %team = arith.divui %rest, %row_tiles : i32

  %own, %merges, %first, %count, %long:5 = scf.if %balanced -> (i32, i1, i32, i32, i32, i32, i32, i32, i32) {
    %tasks:9 = func.call @tasks_of(%team, %slots, %starts)
        : (i32, i32, !starts) -> (i32, i1, i32, i32, i32, i32, i32, i32, i32)
    scf.yield %tasks#0, %tasks#1, %tasks#2, %tasks#3, %tasks#4, %tasks#5, %tasks#6, %tasks#7, %tasks#8
        : i32, i1, i32, i32, i32, i32, i32, i32, i32
  } else {
    scf.yield %team, %true, %c0, %slots, %c0, %c0, %c0, %c0, %c0 : i32, i1, i32, i32, i32, i32, i32, i32, i32
  }
  scf.if %merges {
    // The tile sets the order of the sum, so in a deterministic call it must not depend on whether other teams help.
    %dealt = func.call @is_dealt() : () -> i1
    %overflows = arith.cmpi sgt, %count, %height : i32
    %is_tall = arith.andi %dealt, %overflows : i1
    scf.if %is_tall {
      func.call @merge_pieces(%own, %row, %column, %first, %count, %c0, %c1, %qo_indptr, %parts, %part_lse, %sinks,
                              %out, %lse)
          : (i32, i32, i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
    } else {
      %by_rows = arith.cmpi sgt, %merge_rows, %c1 : i32
      scf.if %by_rows {
        %end_row = arith.addi %row, %merge_rows : i32
        func.call @merge_rows(%own, %c0, %row, %end_row, %first, %count, %qo_indptr, %parts, %part_lse, %sinks, %out,
                              %lse) : (i32, i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
      } else {
        func.call @merge_columns(%own, %row, %column, %first, %count, %qo_indptr, %parts, %part_lse, %sinks, %out, %lse)
            : (i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
      }
    }
  }

  %helps = arith.cmpi sgt, %long#4, %c1 : i32
  scf.if %helps {
    func.call @merge_pieces(%long#0, %row, %column, %long#1, %long#2, %long#3, %long#4, %qo_indptr, %parts, %part_lse,
                            %sinks, %out, %lse)
        : (i32, i32, i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
  }

  // Even with nothing to merge, this kernel must not end before decode.mlir does.
  %is_first = arith.cmpi eq, %program, %c0 : i32
  scf.if %is_first {
    mla.await_previous
  }
  return
}

// Merges every `sharers`th piece of a program's values, from the `rank`th on, in a taller tile.
func.func private @merge_pieces(%seq: i32, %first_row: i32, %column: i32, %first: i32, %count: i32, %rank: i32,
                                %sharers: i32, %qo_indptr: !qo, %parts: !parts, %part_lse: !lse, %sinks: !floats,
                                %out: !out, %lse: !lse) {
  %merge_rows = mla.param "merge_rows" : i32
  %columns = mla.param "columns" : i32
  %tall_parts = mla.param "tall_parts" : i32
  %tall_columns = mla.param "tall_columns" : i32
  %tallest_columns = mla.param "tallest_columns" : i32
  %two_tall = arith.addi %tall_parts, %tall_parts : i32
  %needs_tallest = arith.cmpi sgt, %count, %two_tall : i32
  %narrow = arith.select %needs_tallest, %tallest_columns, %tall_columns : i32
  %in_row = arith.divui %columns, %narrow : i32
  %pieces = arith.muli %in_row, %merge_rows : i32
  scf.for %nth = %rank to %pieces step %sharers : i32 {
    %later = arith.remui %nth, %merge_rows : i32
    %row = arith.addi %first_row, %later : i32
    %piece = arith.divui %nth, %merge_rows : i32
    scf.if %needs_tallest {
      %skipped = arith.muli %piece, %tallest_columns : i32
      %at = arith.addi %column, %skipped : i32
      func.call @merge_tallest(%seq, %row, %at, %first, %count, %qo_indptr, %parts, %part_lse, %sinks, %out, %lse)
          : (i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
    } else {
      %skipped = arith.muli %piece, %tall_columns : i32
      %at = arith.addi %column, %skipped : i32
      func.call @merge_tall(%seq, %row, %at, %first, %count, %qo_indptr, %parts, %part_lse, %sinks, %out, %lse)
          : (i32, i32, i32, i32, i32, !qo, !parts, !lse, !floats, !out, !lse) -> ()
    }
  }
  return
}

// A team's own sequence, whether it merges that alone, and the sequence's first worker and number of partials. Then
// the sequence in which the team's share ends, and what @describe gives for it.
func.func private @tasks_of(%team: i32, %slots: i32, %starts: !starts) -> (i32, i1, i32, i32, i32, i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %workers, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
  %teams = arith.minsi %batch, %workers : i32
  %from, %to = func.call @share(%team, %teams, %line) : (i32, i32, i32) -> (i32, i32)
  %final = arith.subi %to, %c1 : i32
  %unused, %guess = func.call @even_share(%team, %teams, %batch) : (i32, i32, i32) -> (i32, i32)
  %right = func.call @holds(%guess, %final, %starts) : (i32, i32, !starts) -> i1
  %last = scf.if %right -> i32 {
    scf.yield %guess : i32
  } else {
    %found = func.call @sequence_at(%final, %starts) : (i32, !starts) -> i32
    scf.yield %found : i32
  }
  %long:4 = func.call @describe(%last, %team, %slots, %starts) : (i32, i32, i32, !starts) -> (i32, i32, i32, i32)

  %by_sequence = arith.cmpi sle, %batch, %workers : i32
  %own = arith.select %by_sequence, %team, %last : i32
  %same = arith.cmpi eq, %own, %last : i32
  %first, %count, %sharers = scf.if %same -> (i32, i32, i32) {
    scf.yield %long#0, %long#1, %long#3 : i32, i32, i32
  } else {
    %other:4 = func.call @describe(%own, %team, %slots, %starts) : (i32, i32, i32, !starts) -> (i32, i32, i32, i32)
    scf.yield %other#0, %other#1, %other#3 : i32, i32, i32
  }
  %is_cut = arith.cmpi sgt, %count, %c1 : i32
  %is_alone = arith.cmpi sle, %sharers, %c1 : i32
  %is_first = arith.cmpi eq, %first, %team : i32
  %is_owner = arith.ori %by_sequence, %is_first : i1
  %is_needed = arith.andi %is_cut, %is_alone : i1
  %merges = arith.andi %is_needed, %is_owner : i1
  return %own, %merges, %first, %count, %last, %long#0, %long#1, %long#2, %long#3
      : i32, i1, i32, i32, i32, i32, i32, i32, i32
}

// A sequence's first worker and its number of partials. If those overflow a tile, also this team's rank among the
// teams whose shares end in the sequence, and their number.
func.func private @describe(%seq: i32, %team: i32, %slots: i32, %starts: !starts) -> (i32, i32, i32, i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %parts = mla.param "parts" : i32
  %merge_rows = mla.param "merge_rows" : i32
  // A second round of whole rows is quicker than a taller tile.
  %by_rows = arith.cmpi sgt, %merge_rows, %c1 : i32
  %two_rounds = arith.addi %parts, %parts : i32
  %height = arith.select %by_rows, %two_rounds, %parts : i32
  %batch = func.call @batch(%starts) : (!starts) -> i32
  %first, %workers_of_seq = func.call @workers_of(%seq, %slots, %starts) : (i32, i32, !starts) -> (i32, i32)
  %exists = arith.cmpi slt, %seq, %batch : i32
  %count = arith.select %exists, %workers_of_seq, %c0 : i32
  %overflows = arith.cmpi sgt, %count, %height : i32
  %rank, %sharers = scf.if %overflows -> (i32, i32) {
    %workers, %line = func.call @line(%slots, %starts) : (i32, !starts) -> (i32, i32)
    %teams = arith.minsi %batch, %workers : i32
    %start, %stop = func.call @extent(%seq, %starts) : (i32, !starts) -> (i32, i32)
    %first_team = func.call @share_at(%start, %teams, %line) : (i32, i32, i32) -> i32
    %end_team = func.call @share_at(%stop, %teams, %line) : (i32, i32, i32) -> i32
    %nth = arith.subi %team, %first_team : i32
    %bounded = arith.maxsi %nth, %c0 : i32
    %all = arith.subi %end_team, %first_team : i32
    scf.yield %bounded, %all : i32, i32
  } else {
    scf.yield %c0, %c0 : i32, i32
  }
  return %first, %count, %rank, %sharers : i32, i32, i32, i32
}

}

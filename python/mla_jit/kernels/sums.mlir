// The softmax's sums over an item, and their last step.
//
// An f32 accumulator loses the low bits of all that is added to it, and the loss grows with the number of additions.
// So where an item can be very long, each `chunk` of it is summed from zero, and then added to the chunks before it.

!row_i1 = tensor<?xi1, ["rows"]>
!row = tensor<?xf32, ["rows"]>
!scores = tensor<?x?xf32, ["rows", "tile"]>
!acc = tensor<?x?xf32, ["rows", "v_width"]>

// A chunk of 0 is the whole item.
module attributes {mla.params = {chunk = 0 : i32, rows = 16 : i32, tile = 32 : i32, v_width = 512 : i32}} {

// The running maximum, the denominators (as rows and as a tile) and the accumulator, before any token.
func.func private @empty_sums() -> (!row, !row, !scores, !acc) {
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %level = mla.splat %lowest : !row
  %total = mla.splat %zero : !row
  %sums = mla.splat %zero : !scores
  %acc = mla.splat %zero : !acc
  return %level, %total, %sums, %acc : !row, !row, !scores, !acc
}

func.func private @is_chunked() -> i1 {
  %c0 = arith.constant 0 : i32
  %chunk = mla.param "chunk" : i32
  %chunked = arith.cmpi sgt, %chunk, %c0 : i32
  return %chunked : i1
}

func.func private @chunks(%begin: i32, %end: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %chunk = mla.param "chunk" : i32
  %chunked = func.call @is_chunked() : () -> i1
  %chunks = scf.if %chunked -> i32 {
    %length = arith.subi %end, %begin : i32
    %some = arith.maxsi %length, %c1 : i32
    %count = arith.ceildivui %some, %chunk : i32
    scf.yield %count : i32
  } else {
    scf.yield %c1 : i32
  }
  return %chunks : i32
}

func.func private @chunk(%nth: i32, %begin: i32, %end: i32) -> (i32, i32) {
  %chunk = mla.param "chunk" : i32
  %chunked = func.call @is_chunked() : () -> i1
  %skipped = arith.muli %nth, %chunk : i32
  %low = arith.addi %begin, %skipped : i32
  %past = arith.addi %low, %chunk : i32
  %bounded = arith.minsi %past, %end : i32
  %high = arith.select %chunked, %bounded, %end : i32
  return %low, %high : i32, i32
}

// The denominators and the accumulator of all chunks so far, at the last chunk's running maximum.
func.func private @add_chunk(%old_level: !row, %old_total: !row, %old_acc: !acc, %level: !row, %sums: !scores,
                             %acc: !acc) -> (!row, !acc) {
  %chunked = func.call @is_chunked() : () -> i1
  %total = mla.reduce add %sums along 1 : !scores -> !row
  %new_total, %new_acc = scf.if %chunked -> (!row, !acc) {
    %below = arith.subf %old_level, %level : !row
    %shrink = math.exp2 %below : !row
    %shrink_a = mla.broadcast %shrink along 1 : !row to !acc
    %more_total = math.fma %old_total, %shrink, %total : !row
    %more_acc = math.fma %old_acc, %shrink_a, %acc : !acc
    scf.yield %more_total, %more_acc : !row, !acc
  } else {
    scf.yield %total, %acc : !row, !acc
  }
  return %new_total, %new_acc : !row, !acc
}

// Each row's factor from the accumulator to the result, and its lse. A row that saw nothing gets 0 and -inf.
func.func private @normalizer(%level: !row, %total: !row, %unit: f32) -> (!row, !row) {
  %zero = arith.constant 0.0 : f32
  %ln2 = arith.constant 0.693147181 : f32
  %zero_r = mla.splat %zero : !row
  %unit_r = mla.splat %unit : !row
  %ln2_r = mla.splat %ln2 : !row
  %saw = arith.cmpf ogt, %total, %zero_r : !row
  %inverse = arith.divf %unit_r, %total fastmath<afn> : !row
  %norm = arith.select %saw, %inverse, %zero_r : !row_i1, !row
  %log_total = math.log2 %total : !row
  %lse_log2 = arith.addf %level, %log_total : !row
  %lse = arith.mulf %lse_log2, %ln2_r : !row
  return %norm, %lse : !row, !row
}

}

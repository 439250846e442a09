// What a plan does on the device, once for all layers.

!ints = !mla.view<1, i32>
!run = tensor<32xi32>
!stretch = tensor<512xi32>
!pairs = tensor<32x32xi32>

// Writes the running total of kv_lens, in units of 2^grain tokens, for work.mlir
// to balance by. `starts` has batch + 1 entries, and a program writes 32.
func.func @plan(%kv_lens: !mla.ptr, %starts_base: !mla.ptr, %batch: i32, %longest: i32, %grain: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %c512 = arith.constant 512 : i32
  %program = mla.program_id 0
  %first = arith.muli %program, %c32 : i32

  // The view ends where this program's run begins, so later lengths read as 0.
  %earlier = mla.view %kv_lens[%first] : !ints
  %nothing = mla.splat %c0 : !stretch
  %longest_s = mla.splat %longest : !stretch
  %grain_s = mla.splat %grain : !stretch
  %totals = scf.for %at = %c0 to %first step %c512 iter_args(%so_far = %nothing) -> !stretch : i32 {
    %seqs = mla.range %at : !stretch
    %lengths = mla.load %earlier[%seqs] : !ints[!stretch] -> !stretch
    %bounded = arith.minui %lengths, %longest_s : !stretch
    %units = arith.shrui %bounded, %grain_s : !stretch
    %more = arith.addi %so_far, %units : !stretch
    scf.yield %more : !stretch
  }
  %base = mla.reduce add %totals : !stretch -> i32

  %lens = mla.view %kv_lens[%batch] : !ints
  %seq = mla.range %first : !run
  %longest_r = mla.splat %longest : !run
  %grain_r = mla.splat %grain : !run
  %length = mla.load %lens[%seq] : !ints[!run] -> !run
  %bounded = arith.minui %length, %longest_r : !run
  %units = arith.shrui %bounded, %grain_r : !run
  %own = mla.broadcast %seq along 1 : !run to !pairs
  %other = mla.broadcast %seq along 0 : !run to !pairs
  %other_units = mla.broadcast %units along 0 : !run to !pairs
  %zeros = mla.splat %c0 : !pairs
  %is_before = arith.cmpi slt, %other, %own : !pairs
  %counted = arith.select %is_before, %other_units, %zeros : tensor<32x32xi1>, !pairs
  %within = mla.reduce add %counted along 1 : !pairs -> !run
  %base_r = mla.splat %base : !run
  %start = arith.addi %base_r, %within : !run
  %bounds = arith.addi %batch, %c1 : i32
  %starts = mla.view %starts_base[%bounds] : !ints
  mla.store %start, %starts[%seq] : !run -> !ints[!run]
  return
}

// Zeroes the counters of fused.mlir. A program writes 512.
func.func @clear(%counters_base: !mla.ptr, %counter_count: i32) {
  %c0 = arith.constant 0 : i32
  %c512 = arith.constant 512 : i32
  %program = mla.program_id 0
  %first = arith.muli %program, %c512 : i32
  %counters = mla.view %counters_base[%counter_count] align 4 : !ints
  %zeros = mla.splat %c0 : !stretch
  mla.store %zeros, %counters[%first] : !stretch -> !ints[i32]
  return
}

// The factors that turn stored numbers into scores and values.

!scores = tensor<?x?xf32, ["rows", "tile"]>
!acc = tensor<?x?xf32, ["rows", "v_width"]>
!floats = !mla.view<1, f32>

module attributes {mla.params = {
  // Whether a factor for all of Q, or for all of the cache, is read from memory.
  q_scale_in_memory = false, scale_in_memory = false,
  capped = false, rows = 16 : i32, tile = 32 : i32, v_width = 512 : i32
}} {

// The factor of a dot product, and the unit of V.
func.func private @factors(%score_factor: f32, %value_factor: f32, %q_scale: !floats, %kv_scale: !floats)
    -> (f32, f32) {
  %q_in_memory = mla.param "q_scale_in_memory" : i1
  %kv_in_memory = mla.param "scale_in_memory" : i1
  %q_factor = func.call @stored(%q_scale, %q_in_memory) : (!floats, i1) -> f32
  %kv_factor = func.call @stored(%kv_scale, %kv_in_memory) : (!floats, i1) -> f32
  %qk_factor = arith.mulf %q_factor, %kv_factor : f32
  %scale = arith.mulf %score_factor, %qk_factor : f32
  %unit = arith.mulf %value_factor, %kv_factor : f32
  return %scale, %unit : f32, f32
}

func.func private @stored(%scale: !floats, %in_memory: i1) -> f32 {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %stored = mla.load %scale[%c0] : !floats[i32] -> f32
  %result = arith.select %in_memory, %stored, %one : f32
  return %result : f32
}

// The scores, times log2(e) for a softmax in base 2.
func.func private @log2_scores(%dots: !scores, %scale: f32, %cap: f32) -> !scores {
  %one = arith.constant 1.0 : f32
  %log2e = arith.constant 1.44269504 : f32
  %capped = mla.param "capped" : i1
  %scores = scf.if %capped -> !scores {
    // scale / cap may be out of range where the ratios are not.
    %over_cap = arith.divf %one, %cap : f32
    %cap_log2 = arith.mulf %cap, %log2e : f32
    %plain = func.call @times(%dots, %scale) : (!scores, f32) -> !scores
    %ratio = func.call @times(%plain, %over_cap) : (!scores, f32) -> !scores
    %bent = math.tanh %ratio : !scores
    %scaled = func.call @times(%bent, %cap_log2) : (!scores, f32) -> !scores
    scf.yield %scaled : !scores
  } else {
    %scale_log2 = arith.mulf %scale, %log2e : f32
    %scaled = func.call @times(%dots, %scale_log2) : (!scores, f32) -> !scores
    scf.yield %scaled : !scores
  }
  return %scores : !scores
}

func.func private @times(%scores: !scores, %factor: f32) -> !scores {
  %factors = mla.splat %factor : !scores
  %result = arith.mulf %scores, %factors : !scores
  return %result : !scores
}

// The accumulator in another cache's unit, and that unit. It is kept within 2^60 of the old, as it may be 0.
func.func private @change_unit(%acc: !acc, %old: f32, %wanted: f32) -> (!acc, f32) {
  %two_to_minus_60 = arith.constant 0x21800000 : f32
  %smallest_normal = arith.constant 0x00800000 : f32
  %old_size = math.absf %old : f32
  %size = math.absf %wanted : f32
  %fraction = arith.mulf %old_size, %two_to_minus_60 : f32
  %least = arith.maxnumf %fraction, %smallest_normal : f32
  %too_small = arith.cmpf olt, %size, %least : f32
  %new = arith.select %too_small, %least, %wanted : f32
  %ratio = arith.divf %old, %new : f32
  %ratios = mla.splat %ratio : !acc
  %converted = arith.mulf %acc, %ratios : !acc
  return %converted, %new : !acc, f32
}

}

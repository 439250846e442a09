// Writes new tokens into a cache of any format, after rotating their last columns.
//
// A program takes `tile` tokens of one KV head. `mla.store_rows` does the quantising.

!ints = tensor<?xi32, ["tile"]>
!flags = tensor<?xi1, ["tile"]>
!floats = tensor<?xf32, ["tile"]>
!row = tensor<?x?xf32, ["tile", "width"]>
!nope = tensor<?x?xf32, ["tile", "nope_width"]>
!rope = tensor<?x?xf32, ["tile", "rope_width"]>
!rope_ints = tensor<?x?xi32, ["tile", "rope_width"]>
!rope_flags = tensor<?x?xi1, ["tile", "rope_width"]>
!half = tensor<?x?xf32, ["tile", "pairs"]>
!columns = tensor<?xi32, ["rope_width"]>

!cache = !mla.rows<3, "format">
!new = !mla.rows<2, "rows_format">
!unrotated = !mla.view<3, "rows_type">
!table = !mla.view<2, "table_type">
// An int32 is one word, and an int64 two.
!words = !mla.view<2, i32>
!factor = !mla.view<1, f32>

#plain = #mla.record<planes = [#mla.plane<bytes = 1152>], segments = [#mla.segment<count = 576, type = bf16>]>

module attributes {mla.params = {
  format = #plain, rows_format = #plain, rows_type = bf16, width = 576 : i32,
  // Whether rows are divided by one scale, whether by way of its reciprocal, and whether it is in memory.
  divides = false, reciprocal = false, factor_in_memory = false,
  rotates = false, interleaved = false, table_type = f32,
  // `nope_width` is `rope_at` unless that is 0, which no tile's size may be.
  rope_at = 512 : i32, nope_width = 512 : i32, rope_width = 64 : i32, pairs = 32 : i32,
  tile = 1 : i32, warps = 1 : i32
}} {

// An index that 32 bits cannot hold, or that belongs to no token, becomes -1.
func.func private @indices(%words: !words, %tokens: !ints) -> !ints {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %minus_one = arith.constant -1 : i32
  %count = mla.size %words[0] : !words
  %counts = mla.splat %count : !ints
  %zeros = mla.splat %c0 : !ints
  %none = mla.splat %minus_one : !ints
  %low = mla.load %words[%tokens, %c0] : !words[!ints, i32] -> !ints
  %high = mla.load %words[%tokens, %c1] : !words[!ints, i32] -> !ints
  %exists = arith.cmpi slt, %tokens, %counts : !ints
  %fits = arith.cmpi eq, %high, %zeros : !ints
  %valid = arith.andi %exists, %fits : !flags
  %indices = arith.select %valid, %low, %none : !flags, !ints
  return %indices : !ints
}

// Column i is paired with column i + pairs.
func.func private @rotate_halves(%x: !rope, %cos: !half, %sin: !half) -> !rope {
  %c0 = arith.constant 0 : i32
  %pairs = mla.param "pairs" : i32
  %x1 = mla.slice %x[%c0] : !rope to !half
  %x2 = mla.slice %x[%pairs] : !rope to !half
  %x1_cos = arith.mulf %x1, %cos : !half
  %x2_cos = arith.mulf %x2, %cos : !half
  %x1_sin = arith.mulf %x1, %sin : !half
  %x2_sin = arith.mulf %x2, %sin : !half
  %first = arith.subf %x1_cos, %x2_sin : !half
  %second = arith.addf %x2_cos, %x1_sin : !half
  %rotated = mla.concat %first, %second : !half, !half to !rope
  return %rotated : !rope
}

// Column 2i is paired with column 2i + 1. Tiles have no shuffle, so the partners are loaded
// again, one column to each side; and a pair shares its angle as a block shares its scale.
func.func private @rotate_neighbours(%x: !rope, %cos: !half, %sin: !half,
                                     %unrotated: !unrotated, %tokens: !ints, %head: i32) -> !rope {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %minus_one = arith.constant -1 : i32
  %before = mla.load %unrotated[%tokens, %head, %minus_one] : !unrotated[!ints, i32, i32] -> !rope
  %after = mla.load %unrotated[%tokens, %head, %c1] : !unrotated[!ints, i32, i32] -> !rope
  %minus_after = arith.negf %after : !rope
  %columns = mla.range %c0 : !columns
  %by_column = mla.broadcast %columns along 0 : !columns to !rope_ints
  %is_odd = arith.trunci %by_column : !rope_ints to !rope_flags
  %partner = arith.select %is_odd, %before, %minus_after : !rope_flags, !rope
  %x_cos = mla.dequantize %x, %cos : !rope, !half
  %partner_sin = mla.dequantize %partner, %sin : !rope, !half
  %rotated = arith.addf %x_cos, %partner_sin : !rope
  return %rotated : !rope
}

// A position that the table does not have gives NaN, and not the zeros that a load would.
func.func private @angles(%table: !table, %positions: !ints) -> (!half, !half) {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %nan = arith.constant 0x7FC00000 : f32
  %pairs = mla.param "pairs" : i32
  %count = mla.size %table[0] : !table
  %counts = mla.splat %count : !ints
  %ones = mla.splat %one : !floats
  %nans = mla.splat %nan : !floats
  %known = arith.cmpi ult, %positions, %counts : !ints
  %marks = arith.select %known, %ones, %nans : !flags, !floats
  %by_token = mla.broadcast %marks along 1 : !floats to !half
  %cos = mla.load %table[%positions, %c0] : !table[!ints, i32] -> !half
  %sin = mla.load %table[%positions, %pairs] : !table[!ints, i32] -> !half
  %marked = arith.mulf %cos, %by_token : !half
  return %marked, %sin : !half, !half
}

func.func @append(
    %kv: !cache {mla.name = "kv", mla.sizes = ["pages", "page_size", "kv_heads"]},
    %rows: !new {mla.name = "rows", mla.sizes = ["tokens", "kv_heads"]},
    %slots: !words {mla.name = "slots", mla.sizes = ["tokens", "?"]},
    %factor: f32 {mla.name = "factor"},
    %stored_factor: !factor {mla.name = "stored_factor", mla.sizes = [1]},
    // The columns of `rows` that are rotated.
    %unrotated: !unrotated {mla.name = "unrotated", mla.sizes = ["tokens", "kv_heads", "rope_width"], mla.align = 2},
    %positions: !words {mla.name = "positions", mla.sizes = ["tokens", "?"]},
    %cos_sin: !table {mla.name = "cos_sin", mla.sizes = ["?", "rope_width"]}) {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %tile = mla.param "tile" : i32
  %divides = mla.param "divides" : i1
  %reciprocal = mla.param "reciprocal" : i1
  %factor_in_memory = mla.param "factor_in_memory" : i1
  %rotates = mla.param "rotates" : i1
  %interleaved = mla.param "interleaved" : i1
  %rope_at = mla.param "rope_at" : i32

  %program = mla.program_id 0
  %kv_heads = mla.size %kv[2] : !cache
  %head = arith.remui %program, %kv_heads : i32
  %nth = arith.divui %program, %kv_heads : i32
  %first = arith.muli %nth, %tile : i32
  %tokens = mla.range %first : !ints
  %loaded = mla.load_rows %rows[%tokens, %head] : !new[!ints, i32] -> !row

  %values = scf.if %rotates -> !row {
    %at = func.call @indices(%positions, %tokens) : (!words, !ints) -> !ints
    %cos, %sin = func.call @angles(%cos_sin, %at) : (!table, !ints) -> (!half, !half)
    %rope = mla.slice %loaded[%rope_at] : !row to !rope
    %rotated = scf.if %interleaved -> !rope {
      %r = func.call @rotate_neighbours(%rope, %cos, %sin, %unrotated, %tokens, %head)
          : (!rope, !half, !half, !unrotated, !ints, i32) -> !rope
      scf.yield %r : !rope
    } else {
      %r = func.call @rotate_halves(%rope, %cos, %sin) : (!rope, !half, !half) -> !rope
      scf.yield %r : !rope
    }
    // As if RoPE had been a kernel of its own.
    %rounded = mla.round %rotated to "rows_type" : !rope
    %has_nope = arith.cmpi sgt, %rope_at, %c0 : i32
    %row = scf.if %has_nope -> !row {
      %nope = mla.slice %loaded[%c0] : !row to !nope
      %r = mla.concat %nope, %rounded : !nope, !rope to !row
      scf.yield %r : !row
    } else {
      %r = mla.concat %rounded : !rope to !row
      scf.yield %r : !row
    }
    scf.yield %row : !row
  } else {
    scf.yield %loaded : !row
  }

  %scaled = scf.if %divides -> !row {
    %divisor = scf.if %factor_in_memory -> f32 {
      %stored = mla.load %stored_factor[%c0] : !factor[i32] -> f32
      scf.yield %stored : f32
    } else {
      scf.yield %factor : f32
    }
    %quotients = scf.if %reciprocal -> !row {
      %inverse = arith.divf %one, %divisor : f32
      %inverses = mla.splat %inverse : !row
      %r = arith.mulf %values, %inverses : !row
      scf.yield %r : !row
    } else {
      %divisors = mla.splat %divisor : !row
      %r = arith.divf %values, %divisors : !row
      scf.yield %r : !row
    }
    scf.yield %quotients : !row
  } else {
    scf.yield %values : !row
  }

  // A negative slot, taken as unsigned, lies past the last page.
  %places = func.call @indices(%slots, %tokens) : (!words, !ints) -> !ints
  %page_size = mla.size %kv[1] : !cache
  %page_sizes = mla.splat %page_size : !ints
  %pages = arith.divui %places, %page_sizes : !ints
  %offsets = arith.remui %places, %page_sizes : !ints
  mla.store_rows %scaled, %kv[%pages, %offsets, %head] : !row -> !cache[!ints, !ints, i32]
  return
}

}

// Stores a tile of rows, each times its factor: as the result, or as partials.

!row_i32 = tensor<?xi32, ["rows"]>
!row_i1 = tensor<?xi1, ["rows"]>
!row = tensor<?xf32, ["rows"]>
!acc = tensor<?x?xf32, ["rows", "v_width"]>
!floats = !mla.view<1, f32>
!out = !mla.view<4, "out_type">
!parts = !mla.view<4, "partial_type">
!lse = !mla.view<3, f32>

module attributes {mla.params = {
  heads = 16 : i32, rows = 16 : i32, v_width = 512 : i32, out_type = bf16, partial_type = bf16, has_sinks = false,
  // Whether each partial row has a scale. A token's scales follow its lse, so they double `lse_columns`.
  scaled_partials = false, lse_columns = 16 : i32,
  // Other libraries' forms of the result's lse: in base 2, or with +inf for a row that saw nothing.
  lse_in_base2 = false, empty_lse_is_inf = false
}} {

func.func private @store_rows(%acc: !acc, %norm: !row, %row_lse: !row, %group: i32, %token: !row_i32, %head: !row_i32,
                              %sinks: !floats, %out: !out, %lse: !lse) {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %has_sinks = mla.param "has_sinks" : i1
  // A sink is the logit of one more row, whose value is 0.
  %factor = scf.if %has_sinks -> !row {
    %one_r = mla.splat %one : !row
    %lowest_r = mla.splat %lowest : !row
    %sink = mla.load %sinks[%head] : !floats[!row_i32] -> !row
    %finite_lse = arith.maxnumf %row_lse, %lowest_r : !row
    %above = arith.subf %sink, %finite_lse : !row
    %weight = math.exp %above : !row
    %all = arith.addf %one_r, %weight : !row
    %shrunk = arith.divf %norm, %all : !row
    scf.yield %shrunk : !row
  } else {
    scf.yield %norm : !row
  }
  %rows = func.call @times(%acc, %factor) : (!acc, !row) -> !acc
  mla.store %rows, %out[%group, %token, %head, %c0] : !acc -> !out[i32, !row_i32, !row_i32, i32]
  %given_lse = func.call @in_lse_form(%row_lse) : (!row) -> !row
  mla.store %given_lse, %lse[%group, %token, %head] : !row -> !lse[i32, !row_i32, !row_i32]
  return
}

func.func private @in_lse_form(%lse: !row) -> !row {
  %log2e = arith.constant 1.44269504 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %in_base2 = mla.param "lse_in_base2" : i1
  %empty_is_inf = mla.param "empty_lse_is_inf" : i1
  %log2e_r = mla.splat %log2e : !row
  %minus_inf_r = mla.splat %minus_inf : !row
  %base2 = arith.mulf %lse, %log2e_r : !row
  %based = arith.select %in_base2, %base2, %lse : !row
  %empty = arith.cmpf oeq, %lse, %minus_inf_r : !row
  %size = math.absf %lse : !row
  %marked = arith.select %empty, %size, %based : !row_i1, !row
  %result = arith.select %empty_is_inf, %marked, %based : !row
  return %result : !row
}

// Each row's largest magnitude. Its cross-warp reduction is quickest beside the denominators'.
func.func private @peak(%acc: !acc) -> !row {
  %tiny = arith.constant 1.0e-30 : f32
  %tiny_r = mla.splat %tiny : !row
  %sizes = math.absf %acc : !acc
  %largest = mla.reduce max %sizes along 1 : !acc -> !row
  %peak = arith.maxnumf %largest, %tiny_r : !row
  return %peak : !row
}

func.func private @store_partials(%acc: !acc, %peak: !row, %norm: !row, %row_lse: !row, %slot: i32, %token: !row_i32,
                                  %head: !row_i32, %parts: !parts, %part_lse: !lse) {
  %c0 = arith.constant 0 : i32
  %heads = mla.param "heads" : i32
  %scaled = mla.param "scaled_partials" : i1
  // f16 is as short as bf16 and rounds an eighth as much, once a row's peak is in its range.
  %factor = scf.if %scaled -> !row {
    %top = arith.constant 32768.0 : f32
    %step = arith.constant 3.0517578125e-05 : f32
    %top_r = mla.splat %top : !row
    %step_r = mla.splat %step : !row
    %heads_r = mla.splat %heads : !row_i32
    %unit = arith.mulf %peak, %step_r : !row
    %row_scale = arith.mulf %unit, %norm : !row
    %beside = arith.addi %heads_r, %head : !row_i32
    mla.store %row_scale, %part_lse[%slot, %token, %beside] : !row -> !lse[i32, !row_i32, !row_i32]
    %to_top = arith.divf %top_r, %peak fastmath<afn> : !row
    scf.yield %to_top : !row
  } else {
    scf.yield %norm : !row
  }
  %rows = func.call @times(%acc, %factor) : (!acc, !row) -> !acc
  mla.store %rows, %parts[%slot, %token, %head, %c0] : !acc -> !parts[i32, !row_i32, !row_i32, i32]
  mla.store %row_lse, %part_lse[%slot, %token, %head] : !row -> !lse[i32, !row_i32, !row_i32]
  return
}

func.func private @times(%values: !acc, %factor: !row) -> !acc {
  %factors = mla.broadcast %factor along 1 : !row to !acc
  %result = arith.mulf %values, %factors : !acc
  return %result : !acc
}

}

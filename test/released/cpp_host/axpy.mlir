// y += a * x, for vectors of n floats. A program does `tile` of them.

!floats = !mla.view<1, f32>
!indices = tensor<?xi32, ["tile"]>
!tile = tensor<?xf32, ["tile"]>

module attributes {mla.params = {tile = 256 : i32, warps = 1 : i32}} {

func.func @axpy(%y_base: !mla.ptr, %x_base: !mla.ptr, %a: f32, %n: i32) {
  %tile = mla.param "tile" : i32
  %program = mla.program_id 0
  %first = arith.muli %program, %tile : i32
  %at = mla.range %first : !indices
  %xs = mla.view %x_base[%n] : !floats
  %ys = mla.view %y_base[%n] : !floats
  %x = mla.load %xs[%at] : !floats[!indices] -> !tile
  %y = mla.load %ys[%at] : !floats[!indices] -> !tile
  %scale = mla.splat %a : !tile
  %scaled = arith.mulf %scale, %x : !tile
  %sum = arith.addf %y, %scaled : !tile
  mla.store %sum, %ys[%at] : !tile -> !floats[!indices]
  return
}

}

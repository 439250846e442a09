!run = tensor<?xf32, ["size"]>
!array = !mla.view<1, "type">

module attributes {mla.params = {size = 1024 : i32, type = f32}} {
  func.func @scale(%base: !mla.ptr, %count: i32, %factor: f32) {
    %size = mla.param "size" : i32
    %program = mla.program_id 0
    %first = arith.muli %program, %size : i32
    %array = mla.view %base[%count] : !array
    %x = mla.load %array[%first] : !array[i32] -> !run
    %factors = mla.splat %factor : !run
    %y = arith.mulf %x, %factors : !run
    mla.store %y, %array[%first] : !run -> !array[i32]
    return
  }
}

module attributes {mla.params = {size = 4 : i32}} {
func.func private @count() -> tensor<?xi32, ["size"]> {
  %size = func.call @size() : () -> i32
  %numbers = mla.range %size : tensor<?xi32, ["size"]>
  return %numbers : tensor<?xi32, ["size"]>
}

func.func private @size() -> i32 {
  %size = mla.param "size" : i32
  return %size : i32
}
}

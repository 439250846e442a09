module attributes {mla.params = {rows = 8 : i32, columns = 4 : i32}} {
func.func private @leaf(i32) -> i32 attributes {mla.from = "nested/leaf.mlir"}

func.func private @twice(%x: i32) -> i32 {
  %y = func.call @helper(%x) : (i32) -> i32
  return %y : i32
}

func.func private @helper(%x: i32) -> i32 {
  %y = func.call @leaf(%x) : (i32) -> i32
  return %y : i32
}

func.func private @unused() {
  return
}
}

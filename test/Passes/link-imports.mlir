// RUN: mla-opt %s --mla-link-imports | FileCheck %s --implicit-check-not=mla.from --implicit-check-not=@unused

// Files saved on Windows, with a byte order mark and CRLF, give the same.
// RUN: rm -rf %t && mkdir -p %t/Inputs/nested
// RUN: sed -e '1s/^/\xEF\xBB\xBF/' -e 's/$/\r/' %s > %t/main.mlir
// RUN: sed -e '1s/^/\xEF\xBB\xBF/' -e 's/$/\r/' %S/Inputs/library.mlir > %t/Inputs/library.mlir
// RUN: sed -e 's/$/\r/' %S/Inputs/nested/leaf.mlir > %t/Inputs/nested/leaf.mlir
// RUN: mla-opt %t/main.mlir --mla-link-imports | FileCheck %s

// The importer's own default wins.
// CHECK: mla.params = {columns = 4 : i32, rows = 16 : i32}
module attributes {mla.params = {rows = 16 : i32}} {

// CHECK: func.func private @twice(
// CHECK-NEXT: call @[[HELPER:helper_[0-9]+]](
func.func private @twice(i32) -> i32 attributes {mla.from = "Inputs/library.mlir"}

// CHECK: func.func private @helper()
func.func private @helper() {
  return
}

// CHECK: func.func private @[[HELPER]](
// CHECK-NEXT: call @leaf(
// CHECK: func.func private @leaf(
// CHECK-NEXT: arith.addi
}

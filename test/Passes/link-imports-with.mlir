// RUN: mla-opt %s --mla-link-imports | FileCheck %s

// A renamed parameter keeps its default, unless the importer has its own.
// CHECK: mla.params = {few = 4 : i32, many = 64 : i32}
module attributes {mla.params = {many = 64 : i32}} {

// CHECK: func.func private @few() -> tensor<?xi32, ["few"]>
// CHECK-NEXT: call @[[FEW:size[_0-9]*]]()
func.func private @few() -> tensor<?xi32, ["few"]> attributes {
    mla.from = "Inputs/count.mlir", mla.name = "count", mla.with = {size = "few"}}

// CHECK: func.func private @many() -> tensor<?xi32, ["many"]>
// CHECK-NEXT: call @[[MANY:size[_0-9]*]]()
func.func private @many() -> tensor<?xi32, ["many"]> attributes {
    mla.from = "Inputs/count.mlir", mla.name = "count", mla.with = {size = "many"}}

// CHECK: func.func private @[[FEW]]()
// CHECK-NEXT: mla.param "few"
// CHECK: func.func private @[[MANY]]()
// CHECK-NEXT: mla.param "many"
}

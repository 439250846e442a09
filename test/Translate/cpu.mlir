// RUN: mla-translate --emit=llvm %s | FileCheck %s
// RUN: mla-translate --emit=binary %s | llvm-nm - | FileCheck %s --check-prefix=OBJECT

// The entry reads the launch's words, then the program's id.
// CHECK-LABEL: define void @fill.entry(
// CHECK: %[[OUT:.*]] = load ptr, ptr %0
// CHECK: %[[WORD:.*]] = getelementptr i8, ptr %0, i64 8
// CHECK: %[[VALUE:.*]] = load float, ptr %[[WORD]]
// CHECK: %[[X:.*]] = load i32, ptr %1
// CHECK: call void @fill(ptr %[[OUT]], float %[[VALUE]], i32 %[[X]],

// OBJECT: T fill.entry
module attributes {mla.target = "cpu"} {
  llvm.func @fill(%out: !llvm.ptr, %value: f32, %x: i32, %y: i32, %z: i32)
      attributes {mla.launch = {threads = 1 : i32, shared_bytes = 0 : i32}} {
    %address = llvm.getelementptr %out[%x] : (!llvm.ptr, i32) -> !llvm.ptr, f32
    llvm.store %value, %address : f32, !llvm.ptr
    llvm.return
  }
}

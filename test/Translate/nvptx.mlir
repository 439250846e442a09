// RUN: mla-translate --emit=asm %s -o %t.ptx
// RUN: FileCheck %s < %t.ptx
// RUN: mla-translate --emit=binary %s | cmp - %t.ptx

// CHECK: .version 8.6
// CHECK: .target sm_90a
// CHECK: .visible .entry fill(
// Shared addresses are 32 bits wide.
// CHECK: st.shared.b32 [%r{{[0-9]+}}]
module attributes {mla.target = "sm_90"} {
  llvm.mlir.global external @shared() {addr_space = 3 : i32} : !llvm.array<0 x f32>
  llvm.func @fill(%value: f32)
      attributes {nvvm.kernel, mla.launch = {threads = 32 : i32, shared_bytes = 128 : i32}} {
    %lane = nvvm.read.ptx.sreg.tid.x : i32
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %address = llvm.getelementptr %shared[%lane] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, f32
    llvm.store %value, %address : f32, !llvm.ptr<3>
    llvm.return
  }
}

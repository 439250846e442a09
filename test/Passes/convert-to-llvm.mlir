// RUN: mla-opt %s --convert-mla-to-llvm | FileCheck %s

// CHECK: llvm.func @fill({{.*}}) attributes {mla.launch = {shared_bytes = 0 : i32, threads = 1 : i32}}
// CHECK: llvm.cond_br
// CHECK: llvm.intr.sqrt
// CHECK: llvm.shufflevector
func.func @fill(%to: !llvm.ptr, %value: f32, %x: i32, %y: i32, %z: i32) {
  scf.for %at = %x to %y step %z : i32 {
    %root = math.sqrt %value : f32
    %run = vector.broadcast %root : f32 to vector<8xf32>
    llvm.store %run, %to : vector<8xf32>, !llvm.ptr
  }
  return
}

// The MLA kernels call nothing but memcpy and memset, whatever the format.
// DEFINE: %{list_calls} = mla-translate --emit=binary | llvm-nm --undefined-only - | sed /memcpy/d \
// DEFINE:   | FileCheck %s --check-prefix=CALLS --implicit-check-not=U
// DEFINE: %{record} = #mla.record<planes = [#mla.plane<bytes = 336>], segments = [ \
// DEFINE:   #mla.segment<count = 512, type = f4E2M1FN, scales = <type = f8E8M0FNU, block = 32, offset = 320>>, \
// DEFINE:   #mla.segment<count = 64, type = f8E4M3FN, offset = 256>]>
// RUN: mla-opt %kernels/reduce.mlir --mla-pipeline='target=CPU' | %{list_calls}
// RUN: mla-opt %kernels/decode.mlir --mla-pipeline='params=capped=1,{record=%{record}}' | %{list_calls}
// CALLS: U memset

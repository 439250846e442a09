// RUN: mla-translate --emit=llvm %s | FileCheck %s --check-prefix=IR
// RUN: mla-translate --emit=asm %s | FileCheck %s --check-prefix=ASM -DCHIP=gfx950
// RUN: sed s/gfx950/gfx942/ %s | mla-translate | FileCheck %s --check-prefix=ASM -DCHIP=gfx942
// RUN: mla-translate --emit=binary %s -o %t.hsaco
// RUN: llvm-readelf -h --dyn-syms --notes %t.hsaco | FileCheck %s --check-prefix=ELF

// Neither the file's name nor a location reaches the binary.
// RUN: mla-opt --mlir-print-debuginfo %s | mla-translate --emit=binary | cmp - %t.hsaco

// A byte order mark and CRLF line ends change nothing.
// RUN: %python -c "import sys; sys.stdout.buffer.write(open(sys.argv[1]).read().replace('\n', '\r\n').encode('utf-8-sig'))" %s > %t.crlf
// RUN: mla-translate --emit=binary %t.crlf | cmp - %t.hsaco
// RUN: mla-opt %t.crlf | mla-translate --emit=binary | cmp - %t.hsaco

// IR: target triple = "amdgcn-amd-amdhsa"
// IR: define amdgpu_kernel void @fill(
// IR: "target-cpu"="gfx950"

// ASM: .amdgcn_target "amdgcn-amd-amdhsa--[[CHIP]]"
// ASM: .amdhsa_code_object_version 5
// ASM: global_store_dword

// ELF: Type: DYN
// ELF: fill.kd
// ELF-NOT: hidden_
// ELF: .kernarg_segment_size: 12
module attributes {mla.target = "gfx950"} {
  llvm.func @fill(%out: !llvm.ptr<1>, %value: f32)
      attributes {rocdl.kernel, mla.launch = {threads = 64 : i32, shared_bytes = 0 : i32}} {
    %lane = rocdl.workitem.id.x : i32
    %address = llvm.getelementptr %out[%lane] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
    llvm.store %value, %address : f32, !llvm.ptr<1>
    llvm.return
  }
}

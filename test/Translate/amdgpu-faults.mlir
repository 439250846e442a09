// The guards against LLVM 22's faults on AMD, and the refusal of a late wait.

// RUN: split-file %s %t
// RUN: mla-translate %t/waits.mlir | FileCheck %s --check-prefix=WAITS
// RUN: mla-translate %t/bits.mlir | FileCheck %s --check-prefix=BITS --implicit-check-not=v_bitop3 --implicit-check-not=v_perm --implicit-check-not=_sdwa
// RUN: mla-translate %t/dpp.mlir | FileCheck %s --check-prefix=DPP
// RUN: mla-translate %t/mfma.mlir | FileCheck %s --check-prefix=MFMA
// RUN: mla-translate %t/kinds.mlir | FileCheck %s --check-prefix=KINDS
// RUN: not mla-translate --emit=asm %t/early.mlir 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not mla-translate --emit=binary %t/early.mlir 2>&1 | FileCheck %s --check-prefix=EARLY

//--- waits.mlir
// Of the two operations after the first ds_bpermute, one counts on lgkmcnt.
// WAITS: ds_bpermute_b32 [[FIRST:v[0-9]+]]
// WAITS: ds_bpermute_b32 [[SECOND:v[0-9]+]]
// WAITS: global_load_lds_dword
// WAITS: s_waitcnt lgkmcnt(1)
// WAITS-NEXT: global_store_dword {{.*}}, [[FIRST]],
// WAITS: s_waitcnt lgkmcnt(0)
// WAITS-NEXT: global_store_dword {{.*}}, [[SECOND]],
module attributes {mla.target = "gfx950"} {
  llvm.func @waits(%global: !llvm.ptr<1>, %shared: !llvm.ptr<3>, %value: i32) attributes {rocdl.kernel} {
    %lane = rocdl.workitem.id.x : i32
    %other = llvm.add %lane, %value : i32
    %first = rocdl.ds_bpermute %lane, %other : (i32, i32) -> i32
    rocdl.sched.barrier 0
    %second = rocdl.ds_bpermute %other, %lane : (i32, i32) -> i32
    rocdl.sched.barrier 0
    rocdl.global.load.lds %global, %shared, 4, 0, 0
    rocdl.sched.barrier 0
    llvm.store %first, %global : i32, !llvm.ptr<1>
    rocdl.sched.barrier 0
    llvm.store %second, %global : i32, !llvm.ptr<1>
    llvm.return
  }
}

//--- bits.mlir
// (x << 16) | (y >> 16) must keep the sign of y.
// BITS: v_xor_b32_e32 {{.*}}0x8000
// BITS: v_add_u32_e32 {{.*}}0xffff8000
module attributes {mla.target = "gfx950"} {
  llvm.func @signed(%x: i32, %y: i32) -> i32 {
    %half = llvm.mlir.constant(16 : i32) : i32
    %high = llvm.shl %x, %half : i32
    %low = llvm.ashr %y, %half : i32
    %both = llvm.or %high, %low : i32
    llvm.return %both : i32
  }
  llvm.func @logic(%x: i32, %y: i32, %z: i32) -> i32 {
    %and = llvm.and %x, %y : i32
    %xor = llvm.xor %and, %z : i32
    llvm.return %xor : i32
  }
  llvm.func @halves(%x: i32, %y: i32) -> i32 {
    %half = llvm.mlir.constant(16 : i32) : i32
    %high = llvm.lshr %x, %half : i32
    %sum = llvm.add %high, %y : i32
    llvm.return %sum : i32
  }
}

//--- dpp.mlir
// DPP: v_mov_b32_dpp
// DPP: v_sub_u32_e32
module attributes {mla.target = "gfx950"} {
  llvm.func @difference(%x: i32, %y: i32) -> i32 {
    %zero = llvm.mlir.constant(0 : i32) : i32
    %theirs = rocdl.update.dpp %zero, %x with 177, 15, 15, true : i32
    %difference = llvm.sub %y, %theirs : i32
    llvm.return %difference : i32
  }
}

//--- mfma.mlir
// The product needs all lanes, though only some store it.
// MFMA: v_mfma_scale_f32_16x16x128_f8f6f4
// MFMA: s_and_saveexec_b64
// MFMA: global_store_dwordx4
module attributes {mla.target = "gfx950"} {
  llvm.func @product(%out: !llvm.ptr<1>, %a: vector<8xi32>, %c: vector<4xf32>, %count: i32) attributes {rocdl.kernel} {
    %zero = llvm.mlir.constant(0 : i32) : i32
    %lane = rocdl.workitem.id.x : i32
    %d = llvm.call_intrinsic "llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4"(%a, %a, %c, %zero, %zero, %zero, %lane, %zero, %lane)
        : (vector<8xi32>, vector<8xi32>, vector<4xf32>, i32, i32, i32, i32, i32, i32) -> vector<4xf32>
    %stores = llvm.icmp "ult" %lane, %count : i32
    llvm.cond_br %stores, ^store, ^end
  ^store:
    llvm.store %d, %out : vector<4xf32>, !llvm.ptr<1>
    llvm.br ^end
  ^end:
    llvm.return
  }
}

//--- kinds.mlir
// Only another kind of MFMA waits for the sums: 4 passes and 2, or 8 and 2.
// KINDS: v_mfma_f32_16x16x32_f16
// KINDS-NEXT: v_mfma_f32_16x16x32_f16
// KINDS-NEXT: s_nop 5
// KINDS-NEXT: v_mfma_scale_f32_16x16x128_f8f6f4
// KINDS-NEXT: s_nop 9
// KINDS-NEXT: v_mfma_f32_16x16x32_f16
!sums = vector<4xf32>
!halves = vector<8xf16>
module attributes {mla.target = "gfx950"} {
  llvm.func @chain(%c: !sums, %x: !halves, %y: vector<8xi32>, %scale: i32) -> !sums {
    %z = llvm.mlir.constant(0 : i32) : i32
    %0 = llvm.call_intrinsic "llvm.amdgcn.mfma.f32.16x16x32.f16"(%x, %x, %c, %z, %z, %z) : (!halves, !halves, !sums, i32, i32, i32) -> !sums
    %1 = llvm.call_intrinsic "llvm.amdgcn.mfma.f32.16x16x32.f16"(%x, %x, %0, %z, %z, %z) : (!halves, !halves, !sums, i32, i32, i32) -> !sums
    %2 = llvm.call_intrinsic "llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4"(%y, %y, %1, %z, %z, %z, %scale, %z, %scale)
        : (vector<8xi32>, vector<8xi32>, !sums, i32, i32, i32, i32, i32, i32) -> !sums
    %3 = llvm.call_intrinsic "llvm.amdgcn.mfma.f32.16x16x32.f16"(%x, %x, %2, %z, %z, %z) : (!halves, !halves, !sums, i32, i32, i32) -> !sums
    llvm.return %3 : !sums
  }
}

//--- early.mlir
// LLVM does not look into inline assembly, so it places no wait for this read.
// EARLY: error: LLVM's machine code uses a register before its wait: 'global_store_dword
// EARLY-SAME: can run before 'ds_read_b32 {{.*}} needs s_waitcnt lgkmcnt(0)
module attributes {mla.target = "gfx942"} {
  llvm.func @early(%out: !llvm.ptr<1>, %address: i32) {
    %word = llvm.inline_asm "ds_read_b32 $0, $1", "=v,v" %address : (i32) -> i32
    llvm.store %word, %out : i32, !llvm.ptr<1>
    llvm.return
  }
}

// The instructions that order global memory around an mla.arrive, which the simulator does not check.
// DEFINE: %{asm} = mla-translate --emit=asm
// RUN: mla-opt %s --mla-pipeline=target=sm_90 | %{asm} | FileCheck %s --check-prefix=PTX --implicit-check-not=ld.global
// RUN: mla-opt %s --mla-pipeline=target=gfx950 | %{asm} | FileCheck %s --check-prefix=AMD
// RUN: mla-opt %s --mla-pipeline=target=gfx942 | %{asm} | FileCheck %s --check-prefix=AMD
// RUN: mla-opt %s --mla-pipeline=target=cpu | FileCheck %s --check-prefix=CPU

// PTX: st.global.b32
// PTX: bar.sync
// PTX: atom.acq_rel.gpu.global.inc.u32
// PTX: bar.sync
// PTX: ld.global.b32
// PTX: ld.global.b32

// AMD: global_store_dword
// AMD: s_waitcnt vmcnt(0)
// AMD: s_barrier
// AMD: buffer_wbl2 sc1
// AMD: s_waitcnt vmcnt(0)
// AMD: global_atomic_inc
// AMD: s_waitcnt vmcnt(0)
// AMD: buffer_inv sc1
// AMD: s_waitcnt vmcnt(0)
// AMD: s_barrier
// All lanes share these addresses, but the scalar unit's cache may be stale.
// AMD: global_load_dword
// AMD-NOT: s_waitcnt vmcnt
// AMD: global_load_dword

// CPU: llvm.atomicrmw uinc_wrap {{.*}} acq_rel

!ints = !mla.view<1, i32>

func.func @product(%counter_base: !mla.ptr, %base: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c9 = arith.constant 9 : i32
  %program = mla.program_id 0
  %counter = mla.view %counter_base[%c1] : !ints
  %words = mla.view %base[%c9] : !ints
  %own = arith.muli %program, %c2 : i32
  mla.store %program, %words[%own] : i32 -> !ints[i32]
  %last = mla.arrive %counter[%c0] of %c2 : !ints
  scf.if %last {
    %a = mla.load %words[%c0] : !ints[i32] -> i32
    %b = mla.load %words[%c2] : !ints[i32] -> i32
    %product = arith.muli %a, %b : i32
    mla.store %product, %words[%c1] : i32 -> !ints[i32]
  }
  return
}

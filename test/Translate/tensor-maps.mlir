// RUN: mla-translate --emit=asm %s | FileCheck %s --implicit-check-not=.local

// The copy reads the map where the launch put it.
// CHECK: .param .align 64 .b8 copy_param_2[128]
// CHECK: cvta.param.u64 [[MAP:%rd[0-9]+]]
// CHECK: cp.async.bulk.tensor.2d.shared::cta.global.tile{{.*}}[[MAP]],

// DEFINE: %{edit} =
// DEFINE: %{refuse} = sed '%{edit}' %s | not mla-translate - 2>&1 | FileCheck %s --check-prefix

// REDEFINE: %{edit} = s/base = 0/base = 1/
// RUN: %{refuse} BASE
// BASE: :[[#]]:3: error: tensor map 0: 'base' must be the index of a pointer argument

// REDEFINE: %{edit} = s/element_bytes = 2/element_bytes = 3/
// RUN: %{refuse} ELEMENT
// ELEMENT: error: tensor map 0: 'element_bytes' must be 1, 2 or 4

// REDEFINE: %{edit} = s/swizzle_bytes = 128/swizzle_bytes = 16/
// RUN: %{refuse} SWIZZLE
// SWIZZLE: error: tensor map 0: 'swizzle_bytes' must be 0, 32, 64 or 128

// REDEFINE: %{edit} = s/64, 8>/64, 257>/
// RUN: %{refuse} BOX
// BOX: error: tensor map 0: 'box' must be an array<i32> of 2 to 5 sizes from 1 to 256

// REDEFINE: %{edit} = s/64, 8>/32, 8>/
// RUN: %{refuse} ROW
// ROW: error: tensor map 0: the box has rows of 64 bytes

// REDEFINE: %{edit} = s/argument = 1/argument = 2/
// RUN: %{refuse} SIZES
// REDEFINE: %{edit} = s/512, //
// RUN: %{refuse} SIZES
// SIZES: error: tensor map 0: 'sizes' must list 2, each an i32 or

// REDEFINE: %{edit} = s/1152/1150/
// RUN: %{refuse} STRIDE
// STRIDE: error: tensor map 0: the stride 1150 is not a multiple of 16

// REDEFINE: %{edit} = s/tensor_maps/maps/
// RUN: %{refuse} COUNT
// COUNT: error: 'tensor_maps' must be a list with an entry for each of the kernel's 1 tensor map

// REDEFINE: %{edit} = s/, nvvm.grid_constant//
// RUN: %{refuse} PARAMETER
// REDEFINE: %{edit} = s/sm_90/gfx950/
// RUN: %{refuse} PARAMETER
// PARAMETER: error: kernel argument 2 is 'byval', which only a tensor map may be

module attributes {mla.target = "sm_90"} {
  llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 1024} : !llvm.array<0 x i8>
  llvm.func @copy(%base: !llvm.ptr<1>, %rows: i32,
      %map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64, nvvm.grid_constant})
      attributes {nvvm.kernel, mla.launch = {threads = 1, shared_bytes = 1032, tensor_maps = [
        {base = 0, element_bytes = 2, sizes = [512, {argument = 1}], strides = [1152],
         box = array<i32: 64, 8>, swizzle_bytes = 128}]}} {
    %zero = llvm.mlir.constant(0 : i32) : i32
    %hint = llvm.mlir.constant(0 : i64) : i64
    %false = llvm.mlir.constant(false) : i1
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %mbarrier = llvm.getelementptr %shared[1024] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
    llvm.call_intrinsic "llvm.nvvm.cp.async.bulk.tensor.g2s.cta.tile.2d"(
        %shared, %mbarrier, %map, %zero, %zero, %hint, %false)
        : (!llvm.ptr<3>, !llvm.ptr<3>, !llvm.ptr, i32, i32, i64, i1) -> ()
    llvm.return
  }
}

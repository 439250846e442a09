// RUN: mla-opt %s --mla-order-global-accesses | FileCheck %s --implicit-check-not=barrier

!bytes = !mla.view<2, f8E4M3FN>
!words = !mla.view<2, f32>
!rows = tensor<4xi32>
!tile = tensor<4x16xf32>

module attributes {mla.target = "gfx950"} {

// Bytes 0 to 15 and 16 to 79 of a row are apart. Byte 64 on is not, nor is anything at another stride.
// CHECK-LABEL: @fields
// CHECK: mla.store
// CHECK-NEXT: mla.store
// CHECK-NEXT: barrier {for_global}
// CHECK-NEXT: mla.store
// CHECK-NEXT: barrier {for_global}
// CHECK-NEXT: mla.store
func.func @fields(%p: !mla.ptr, %n: i32, %stride: i32, %other: i32, %value: f32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c20 = arith.constant 20 : i32
  %c64 = arith.constant 64 : i32
  %c80 = arith.constant 80 : i32
  %rows = mla.range %n : !rows
  %x = mla.splat %value : !tile
  %bytes = mla.view %p[%n, %c80] strides [%stride] : !bytes
  %words = mla.view %p[%n, %c20] strides [%stride] : !words
  %strided = mla.view %p[%n, %c80] strides [%other] : !bytes
  mla.store %x, %bytes[%rows, %c0] : !tile -> !bytes[!rows, i32]
  mla.store %x, %words[%rows, %c4] : !tile -> !words[!rows, i32]
  mla.store %x, %bytes[%rows, %c64] : !tile -> !bytes[!rows, i32]
  mla.store %x, %strided[%rows, %c0] : !tile -> !bytes[!rows, i32]
  return
}

}

// DEFINE: %{specialize} = mla-opt %s --mla-specialize
// DEFINE: %{passes} = --mla-decompose --cse --mla-select-instructions --mla-stage-operands --mla-find-runs
// RUN: %{specialize}='target=sm_90 params=bulk=1,index_type=i32' %{passes} | FileCheck %s
// RUN: %{specialize}='target=sm_90 params=bulk=1,index_type=i64' %{passes} | FileCheck %s
// RUN: mla-opt %s --mla-pipeline='target=sm_90 params=bulk=1,index_type=i64' | FileCheck %s --check-prefix=MAP

// A sliding window over pages, for one KV head. Each row has 8 bytes of scales,
// which TMA cannot fetch, and then its values.

// CHECK: scf.for
// CHECK: %[[SCALES:.*]] = mla.load {{.*}} -> tensor<128x8xf8E8M0FNU>
// CHECK: mla.block.store %[[SCALES]]
// CHECK-DAG: mla.block.any_element
// CHECK-DAG: arith.cmpi sge, %{{.*}} : i32
// CHECK: mla.block.copy {{.*}} run[{{.*}} {along = 1 : i32

// MAP: box = array<i32: 128, 128, 2, 1, 1>
// MAP-SAME: sizes = [144 : i32, 128 : i32, 2 : i32,

!ints = tensor<128xi32>
!flags = tensor<128xi1>
!sums = tensor<16x128xf32>

module attributes {mla.params = {index_type = i32}} {
func.func @window(%q: !mla.ptr, %cache: !mla.ptr, %table: !mla.ptr, %out: !mla.ptr, %pages: i32,
                  %heads: i32, %page_bytes: i32, %row_bytes: i32, %start: i32, %end: i32) {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %c128 = arith.constant 128 : i32
  %c272 = arith.constant 272 : i32
  %c512 = arith.constant 512 : i32
  %none = arith.constant dense<-1> : !ints
  %zeros = arith.constant dense<0.0> : !sums
  %head = mla.program_id 0
  %rows = mla.range %c0 : tensor<16xi32>
  %queries = mla.view %q[%c16, %c512] strides [%c512] : !mla.view<2, bf16>
  %list = mla.view %table[%pages] : !mla.view<1, "index_type">
  %values = mla.view %cache[%pages, %c128, %heads, %c272] strides [%page_bytes, %row_bytes, %c272] : !mla.view<4, f8E4M3FN>
  %scales = mla.view %cache[%pages, %c128, %heads, %c272] strides [%page_bytes, %row_bytes, %c272] : !mla.view<4, f8E8M0FNU>
  %lhs = mla.load %queries[%rows, %c0] : !mla.view<2, bf16>[tensor<16xi32>, i32] -> tensor<16x256xf32>
  %total = scf.for %at = %c0 to %end step %c128 iter_args(%acc = %zeros) -> !sums : i32 {
    %place = mla.range %at : !ints
    %size = mla.splat %c128 : !ints
    %starts = mla.splat %start : !ints
    %ends = mla.splat %end : !ints
    %nth = arith.divui %place, %size : !ints
    %offset = arith.remui %place, %size : !ints
    %listed = mla.load %list[%nth] : !mla.view<1, "index_type">[!ints] -> !ints
    %begun = arith.cmpi sge, %place, %starts : !ints
    %left = arith.cmpi slt, %place, %ends : !ints
    %seen = arith.andi %begun, %left : !flags
    %page = arith.select %seen, %listed, %none : !flags, !ints
    %s = mla.load %scales[%page, %offset, %head, %c0] : !mla.view<4, f8E8M0FNU>[!ints, !ints, i32, i32] -> tensor<128x8xf32>
    %v = mla.load %values[%page, %offset, %head, %c16] : !mla.view<4, f8E4M3FN>[!ints, !ints, i32, i32] -> tensor<128x256xf32>
    %k = mla.dequantize %v, %s {order = array<i32: 4, 5, 6, 7>} : tensor<128x256xf32>, tensor<128x8xf32>
    %next = mla.dot %lhs, transposed %k, %acc : tensor<16x256xf32>, tensor<128x256xf32> -> !sums
    scf.yield %next : !sums
  }
  %result = mla.view %out[%c16, %c128] strides [%c512] : !mla.view<2, f32>
  mla.store %total, %result[%rows, %c0] : !sums -> !mla.view<2, f32>[tensor<16xi32>, i32]
  return
}
}

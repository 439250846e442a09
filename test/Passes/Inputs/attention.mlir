// Attention for 64 query rows, in which K is also V. It leaves the accumulator and the denominators.

!row = tensor<64xf32>
!q = tensor<64x?xf32, ["width"]>
!s = tensor<64x64xf32>

module attributes {mla.params = {width = 128 : i32, kv_type = bf16, warps = 8 : i32, stages = 3 : i32}} {
func.func @attention(%queries: !mla.ptr, %cache: !mla.ptr, %out: !mla.ptr, %totals: !mla.ptr, %length: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c4096 = arith.constant 4096 : i32
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant -3.0e38 : f32
  %width = mla.param "width" : i32
  %q_view = mla.view %queries[%c64, %width] strides [%c4096] : !mla.view<2, bf16>
  %kv_view = mla.view %cache[%length, %width] strides [%c4096] : !mla.view<2, "kv_type">
  %out_view = mla.view %out[%c64, %width] strides [%c4096] : !mla.view<2, f32>
  %total_view = mla.view %totals[%c64] : !mla.view<1, f32>
  %rows = mla.range %c0 : tensor<64xi32>
  %q = mla.load %q_view[%rows, %c0] : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !q
  %level0 = mla.splat %lowest : !row
  %zeros = mla.splat %zero : !s
  %acc0 = mla.splat %zero : !q
  %last:3 = scf.for %at = %c0 to %length step %c64 iter_args(%level = %level0, %sums = %zeros, %acc = %acc0)
      -> (!row, !s, !q) : i32 {
    %tokens = mla.range %at : tensor<64xi32>
    %k = mla.load %kv_view[%tokens, %c0] : !mla.view<2, "kv_type">[tensor<64xi32>, i32] -> !q
    %s = mla.dot %q, transposed %k, %zeros : !q, !q -> !s
    %p, %new_level, %new_sums, %rescaled = mla.online_softmax %s, %level, %sums, %acc : !s, !row, !q
    %new_acc = mla.dot %p, %k, %rescaled {lhs_below_exp2 = 6} : !s, !q -> !q
    scf.yield %new_level, %new_sums, %new_acc : !row, !s, !q
  }
  %total = mla.reduce add %last#1 along 1 : !s -> !row
  mla.store %last#2, %out_view[%rows, %c0] : !q -> !mla.view<2, f32>[tensor<64xi32>, i32]
  mla.store %total, %total_view[%rows] : !row -> !mla.view<1, f32>[tensor<64xi32>]
  return
}
}

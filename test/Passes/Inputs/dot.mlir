// One dot, out = lhs x rhs^T, in a loop that gathers the rows of rhs. Its sizes,
// types and schedule are parameters.

!lhs = tensor<?x?xf32, ["m", "k"]>
!rhs = tensor<?x?xf32, ["n", "k"]>
!scales = tensor<?x?xf32, ["n", "scale_blocks"]>
!out = tensor<?x?xf32, ["m", "n"]>
!lhs_rows = tensor<?xi32, ["m"]>
!rhs_rows = tensor<?xi32, ["n"]>

module attributes {mla.params = {
  m = 16 : i32, n = 64 : i32, k = 64 : i32, lhs_type = bf16, rhs_type = bf16,
  scaled = false, scale_type = f8E8M0FNU, scale_blocks = 2 : i32, fp8_products = false
}} {
func.func @dot(%a: !mla.ptr, %b: !mla.ptr, %s: !mla.ptr, %c: !mla.ptr, %list: !mla.ptr,
               %count: i32, %stride: i32) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %m = mla.param "m" : i32
  %n = mla.param "n" : i32
  %k = mla.param "k" : i32
  %blocks = mla.param "scale_blocks" : i32
  %scaled = mla.param "scaled" : i1
  %a_view = mla.view %a[%m, %k] strides [%stride] : !mla.view<2, "lhs_type">
  %b_view = mla.view %b[%count, %k] strides [%stride] : !mla.view<2, "rhs_type">
  %s_view = mla.view %s[%count, %blocks] strides [%stride] align 1 : !mla.view<2, "scale_type">
  %c_view = mla.view %c[%m, %n] strides [%stride] : !mla.view<2, f32>
  %list_view = mla.view %list[%count] align 4 : !mla.view<1, i32>
  %rows = mla.range %c0 : !lhs_rows
  %lhs = mla.load %a_view[%rows, %c0] : !mla.view<2, "lhs_type">[!lhs_rows, i32] -> !lhs
  %zeros = mla.splat %zero : !out
  %total = scf.for %at = %c0 to %count step %n iter_args(%sum = %zeros) -> !out : i32 {
    %picked = mla.load %list_view[%at] : !mla.view<1, i32>[i32] -> !rhs_rows
    %codes = mla.load %b_view[%picked, %c0] : !mla.view<2, "rhs_type">[!rhs_rows, i32] -> !rhs
    %rhs = scf.if %scaled -> !rhs {
      %scales = mla.load %s_view[%picked, %c0] : !mla.view<2, "scale_type">[!rhs_rows, i32] -> !scales
      %values = mla.dequantize %codes, %scales : !rhs, !scales
      scf.yield %values : !rhs
    } else {
      scf.yield %codes : !rhs
    }
    %product = mla.dot %lhs, transposed %rhs, %zeros : !lhs, !rhs -> !out
    %next = arith.addf %sum, %product : !out
    scf.yield %next : !out
  }
  mla.store %total, %c_view[%rows, %c0] : !out -> !mla.view<2, f32>[!lhs_rows, i32]
  return
}
}

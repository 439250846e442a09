// RUN: mla-opt %s --split-input-file --mla-specialize --mla-expand-arguments --cse \
// RUN:   | sed 's/\\22//g' | FileCheck %s --implicit-check-not=mla.size --implicit-check-not=_rows

// A named size is passed once, and a fixed one not at all.

// CHECK:      arguments:[
// CHECK-SAME: {kind:view,name:x,planes:[{align:16,type:bf16,written:false}],sizes:[n,64]},
// CHECK-SAME: {kind:view,name:y,planes:[{align:4,type:f32,written:true}],sizes:[n,?]}],
// CHECK-SAME: words:[{argument:0,size:0},{argument:0,base:0},{argument:0,base:0,stride:0},
// CHECK-SAME: {argument:1,size:1},{argument:1,base:0},{argument:1,base:0,stride:0}]
// CHECK:      @copy(%[[N:arg[0-9]]]: i32, %[[X:arg[0-9]]]: !mla.ptr, %[[X_STRIDE:arg[0-9]]]: i32,
// CHECK-SAME: %[[COLUMNS:arg[0-9]]]: i32, %[[Y:arg[0-9]]]: !mla.ptr, %[[Y_STRIDE:arg[0-9]]]: i32)
// CHECK:      mla.view %[[X]][%[[N]], %c64_i32] strides[%[[X_STRIDE]]] : !mla.view<2, bf16>
// CHECK:      mla.view %[[Y]][%[[N]], %[[COLUMNS]]] strides[%[[Y_STRIDE]]] align 4
// CHECK:      mla.range %[[N]]
module attributes {mla.params = {width = 64 : i32}} {
func.func @copy(%x: !mla.view<2, bf16> {mla.name = "x", mla.sizes = ["n", "width"]},
                %y: !mla.view<2, f32> {mla.name = "y", mla.sizes = ["n", "?"], mla.align = 4}) {
  %c0 = arith.constant 0 : i32
  %n = mla.size %y[0] : !mla.view<2, f32>
  %rows = mla.range %n : tensor<4xi32>
  %tile = mla.load %x[%rows, %c0] : !mla.view<2, bf16>[tensor<4xi32>, i32] -> tensor<4x64xf32>
  mla.store %tile, %y[%rows, %c0] : tensor<4x64xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}
}

// -----

// An unused view has no words, one that is only measured has no base, and a
// dimension of size 1 has no stride. Single elements need only their own alignment.

// CHECK:      {kind:view,name:2,planes:[{align:4,type:i32,written:true}],sizes:[1,?]},{kind:ptr,name:3}]
// CHECK-SAME: words:[{argument:1,size:0},{argument:2,size:1},{argument:2,base:0},{argument:3}]
// CHECK:      @few(%[[SIZE:arg[0-9]]]: i32, %{{.*}}: i32, %{{.*}}: !mla.ptr, %{{.*}}: !mla.ptr)
// CHECK:      mla.store %[[SIZE]]
func.func @few(%unused: !mla.view<2, f32>, %measured: !mla.view<1, f32>,
               %row: !mla.view<2, i32> {mla.sizes = [1, "?"]}, %raw: !mla.ptr) {
  %c0 = arith.constant 0 : i32
  %size = mla.size %measured[0] : !mla.view<1, f32>
  mla.store %size, %row[%c0, %c0] : i32 -> !mla.view<2, i32>[i32, i32]
  return
}

// -----

// Each field of a record is loaded through a view of its own type. Three scales
// come with the byte after them.

// CHECK:      {kind:rows,name:0,planes:[{align:16,bytes:128,written:false},{align:4,bytes:4,written:false}]
// CHECK:      @load(%[[N:arg0]]: i32, %[[DATA:arg1]]: !mla.ptr, %{{.*}}: i32, %[[SCALES:arg3]]: !mla.ptr,
// CHECK:      mla.view %[[DATA]][%[[N]], %c96_i32] {{.*}} : !mla.view<2, f8E4M3FN>
// CHECK:      mla.load {{.*}} -> tensor<4x96xf32>
// CHECK:      mla.view %[[DATA]][%[[N]], %c64_i32] {{.*}} : !mla.view<2, bf16>
// CHECK:      %[[PLAIN:.*]] = mla.load %{{.*}}[%{{.*}}, %c48_i32] {{.*}} -> tensor<4x16xf32>
// CHECK:      mla.view %[[SCALES]][%[[N]], %c4_i32] {{.*}} align 4 : !mla.view<2, f8E8M0FNU>
// CHECK:      %[[SCALED:.*]] = mla.dequantize {{.*}} {order = array<i32: 0, 1, 2>}
// CHECK:      mla.concat %[[SCALED]], %[[PLAIN]]
!rows = !mla.rows<1, #mla.record<
  planes = [#mla.plane<bytes = 128>, #mla.plane<bytes = 4, align = 4>],
  segments = [#mla.segment<count = 96, type = f8E4M3FN,
                           scales = <type = f8E8M0FNU, block = 32, plane = 1>>,
              #mla.segment<count = 16, type = bf16, offset = 96>]>>
func.func @load(%cache: !rows, %out: !mla.view<2, f32>, %first: i32) {
  %at = mla.range %first : tensor<4xi32>
  %values = mla.load_rows %cache[%at] : !rows[tensor<4xi32>] -> tensor<4x112xf32>
  mla.store %values, %out[%at, %first] : tensor<4x112xf32> -> !mla.view<2, f32>[tensor<4xi32>, i32]
  return
}

// -----

// A store finds a block's largest magnitude, and writes the block and its scale.

// CHECK:     planes:[{align:16,bytes:48,written:true}]
// CHECK:     mla.reduce max
// CHECK:     %[[SCALE:.*]] = mla.round {{.*}} to f32
// CHECK-DAG: mla.store {{.*}} : tensor<4x32xf32> -> !mla.view<2, f8E4M3FN>
// CHECK-DAG: mla.store %[[SCALE]], %{{.*}}[%{{.*}}, %c8_i32] : tensor<4xf32> -> !mla.view<2, f32>
!rows = !mla.rows<1, #mla.record<planes = [#mla.plane<bytes = 48>], segments = [
  #mla.segment<count = 32, type = f8E4M3FN, scales = <type = f32, block = 32, offset = 32>>]>>
func.func @store(%cache: !rows, %first: i32, %value: f32) {
  %at = mla.range %first : tensor<4xi32>
  %values = mla.splat %value : tensor<4x32xf32>
  mla.store_rows %values, %cache[%at] : tensor<4x32xf32> -> !rows[tensor<4xi32>]
  return
}

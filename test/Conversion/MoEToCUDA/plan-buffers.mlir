// RUN: moe-opt %s --moe-plan-buffers | moe-opt | FileCheck %s

!a = tensor<?x64xbf16>
!wide = tensor<?x128xbf16>
!big = tensor<100000000x64xbf16>
!w = tensor<4x64x64xbf16>
!g = !moe.groups<4>

moe_launch.kernel @unary "kind=activation inputs=each:bf16 results=each:bf16" source ["out[0] = in[0];"]
moe_launch.kernel @binary "kind=activation inputs=each:bf16,each:bf16 results=each:bf16" source ["out[0] = in[0];"]
moe_launch.kernel @groups "kind=groups groups=4 type=i64"
moe_launch.kernel @kept "kind=linear groups=4 depth=64 width=64 products=xw+kept inputs=each:bf16,row:f32 results=row:f32 tiling=128x128-pingpong-1" source ["out[0] = in[0];"]

// Three temporaries need two slots: a kernel never writes what it reads. The
// shared slot is as large as its larger tenant.
// CHECK-LABEL: func @reuse
// CHECK-SAME:    (%[[X:.*]]: memref<?x64xbf16, strided<[?, 1]>>, %[[Y:.*]]: memref<?x64xbf16, strided<[?, 1]>>) {
// CHECK-NEXT:    %[[N:.*]] = moe_launch.rows %[[X]]
// CHECK-NEXT:    %[[EVEN:.*]] = moe_launch.slot 0 + 256 * %[[N]]
// CHECK-NEXT:    %[[T0:.*]] = moe_launch.view %[[EVEN]] rows %[[N]] : memref<?x64xbf16>
// CHECK-NEXT:    enqueue @unary rows %[[N]] (%[[X]], %[[T0]])
// CHECK-NEXT:    %[[ODD:.*]] = moe_launch.slot 0 + 128 * %[[N]]
// CHECK-NEXT:    %[[T1:.*]] = moe_launch.view %[[ODD]]
// CHECK-NEXT:    enqueue @unary rows %[[N]] (%[[T0]], %[[T1]])
// CHECK-NEXT:    %[[T2:.*]] = moe_launch.view %[[EVEN]] rows %[[N]] : memref<?x128xbf16>
// CHECK-NEXT:    enqueue @unary rows %[[N]] (%[[T1]], %[[T2]])
// CHECK-NEXT:    enqueue @unary rows %[[N]] (%[[T2]], %[[Y]])
// CHECK-NEXT:    return{{$}}
func.func @reuse(%x: !a) -> !a {
  %n = moe_launch.rows %x : !a
  %0 = moe_launch.call @unary rows %n (%x) : (!a) -> !a
  %1 = moe_launch.call @unary rows %n (%0) : (!a) -> !a
  %2 = moe_launch.call @unary rows %n (%1) : (!a) -> !wide
  %3 = moe_launch.call @unary rows %n (%2) : (!wide) -> !a
  return %3 : !a
}

// A late use of %0 keeps its slot taken.
// CHECK-LABEL:   func @long_lived
// CHECK-COUNT-3:   moe_launch.slot
// CHECK-NOT:       moe_launch.slot
func.func @long_lived(%x: !a) -> !a {
  %n = moe_launch.rows %x : !a
  %0 = moe_launch.call @unary rows %n (%x) : (!a) -> !a
  %1 = moe_launch.call @unary rows %n (%0) : (!a) -> !a
  %2 = moe_launch.call @unary rows %n (%1) : (!a) -> !a
  %3 = moe_launch.call @binary rows %n (%0, %2) : (!a, !a) -> !a
  return %3 : !a
}

// Either row count may be the larger, so the slots stay apart.
// CHECK-LABEL: func @two_row_counts
// CHECK:         moe_launch.slot 0 + 128 * %0
// CHECK:         moe_launch.slot 0 + 128 * %1
func.func @two_row_counts(%x: !a, %z: !a) -> (!a, !a) {
  %n = moe_launch.rows %x : !a
  %m = moe_launch.rows %z : !a
  %0 = moe_launch.call @unary rows %n (%x) : (!a) -> !a
  %1 = moe_launch.call @unary rows %n (%0) : (!a) -> !a
  %2 = moe_launch.call @unary rows %m (%z) : (!a) -> !a
  %3 = moe_launch.call @unary rows %m (%2) : (!a) -> !a
  return %1, %3 : !a, !a
}

// A result that a later kernel reads is read from the caller's tensor.
// CHECK-LABEL: func @result_is_read
// CHECK-NOT:     moe_launch.slot
// CHECK:         enqueue @unary rows %0 (%arg0, %arg2)
// CHECK-NEXT:    enqueue @unary rows %0 (%arg2, %arg1)
func.func @result_is_read(%x: !a) -> (!a, !a) {
  %n = moe_launch.rows %x : !a
  %0 = moe_launch.call @unary rows %n (%x) : (!a) -> !a
  %1 = moe_launch.call @unary rows %n (%0) : (!a) -> !a
  return %1, %0 : !a, !a
}

// The kept product stands between the inputs, and a row sum needs scratch.
// CHECK-LABEL: func @operand_order
// CHECK:         %[[SPANS:.*]] = moe_launch.slot 40
// CHECK-NEXT:    %[[G:.*]] = moe_launch.view %[[SPANS]] : memref<5x2xi32>
// CHECK-NEXT:    enqueue @groups rows %0 (%arg3, %[[G]]) :
// CHECK-NEXT:    %[[SCRATCH:.*]] = moe_launch.slot {{[0-9]+}} + {{[0-9]+}} * %0
// CHECK-NEXT:    enqueue @kept rows %0 (%[[G]], %arg0, %arg1, %arg4, %arg2, %arg5) scratch %[[SCRATCH]]
func.func @operand_order(%x: !a, %w: !w, %s: tensor<?xf32>, %sizes: tensor<4xi64>) -> (!a, tensor<?xf32>) {
  %n = moe_launch.rows %x : !a
  %g = moe_launch.call @groups rows %n (%sizes) : (tensor<4xi64>) -> !g
  %h, %sum = moe_launch.call @kept rows %n (%g, %x, %w, %s) : (!g, !a, !w, tensor<?xf32>) -> (!a, tensor<?xf32>)
  return %h, %sum : !a, tensor<?xf32>
}

// Past 2^32 bytes.
// CHECK-LABEL: func @static_rows
// CHECK:         %[[SLOT:.*]] = moe_launch.slot 12800000000{{$}}
// CHECK-NEXT:    moe_launch.view %[[SLOT]] : memref<100000000x64xbf16>
func.func @static_rows(%x: !big) -> !big {
  %n = arith.constant 100000000 : index
  %0 = moe_launch.call @unary rows %n (%x) : (!big) -> !big
  %1 = moe_launch.call @unary rows %n (%0) : (!big) -> !big
  return %1 : !big
}

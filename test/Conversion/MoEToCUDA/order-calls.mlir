// RUN: moe-opt %s --moe-plan-buffers | FileCheck %s

!a = tensor<?x64xbf16>
!wide = tensor<?x512xbf16>

moe_launch.kernel @unary "kind=activation inputs=each:bf16 results=each:bf16" source ["out[0] = in[0];"]
moe_launch.kernel @binary "kind=activation inputs=each:bf16,each:bf16 results=each:bf16" source ["out[0] = in[0];"]

// %1 is made only once %0 has had both of its users, so they share a slot.
// CHECK-LABEL: func @late_and_early(
// CHECK:         moe_launch.slot 0 + 1024 *
// CHECK-NOT:     moe_launch.slot 0 + 1024 *
// CHECK:         enqueue @unary rows %0 (%arg0, %[[FIRST:.*]]) :
// CHECK-NOT:     moe_launch.slot 0 + 1024 *
// CHECK:         enqueue @unary rows %0 (%[[FIRST]], %[[SMALL:.*]]) :
// CHECK-NEXT:    enqueue @binary rows %0 (%[[FIRST]], %[[SMALL]], %arg3)
// CHECK-NEXT:    %[[SECOND:.*]] = moe_launch.view
// CHECK-NEXT:    enqueue @unary rows %0 (%arg1, %[[SECOND]])
// CHECK-NEXT:    enqueue @binary rows %0 (%[[SECOND]], %[[SMALL]], %arg2)
func.func @late_and_early(%x: !a, %z: !a) -> (!a, !a) {
  %n = moe_launch.rows %x : !a
  %1 = moe_launch.call @unary rows %n (%z) : (!a) -> !wide
  %0 = moe_launch.call @unary rows %n (%x) : (!a) -> !wide
  %2 = moe_launch.call @unary rows %n (%0) : (!wide) -> !a
  %3 = moe_launch.call @binary rows %n (%1, %2) : (!wide, !a) -> !a
  %4 = moe_launch.call @binary rows %n (%0, %2) : (!wide, !a) -> !a
  return %3, %4 : !a, !a
}

// CHECK-LABEL: func @static_rows(
// CHECK:         moe_launch.slot 8192
// CHECK-NOT:     moe_launch.slot
!s = tensor<8x512xbf16>
func.func @static_rows(%x: !s, %z: !s) -> (!s, !s) {
  %n = arith.constant 8 : index
  %0 = moe_launch.call @unary rows %n (%x) : (!s) -> !s
  %1 = moe_launch.call @unary rows %n (%z) : (!s) -> !s
  %2 = moe_launch.call @unary rows %n (%0) : (!s) -> !s
  %3 = moe_launch.call @unary rows %n (%1) : (!s) -> !s
  return %2, %3 : !s, !s
}

// With nothing to gain, the order stands.
// CHECK-LABEL: func @no_gain(
// CHECK:         enqueue @unary rows %0 (%arg0,
// CHECK-NEXT:    enqueue @unary rows %0 (%arg1,
// CHECK-NEXT:    enqueue @unary
func.func @no_gain(%x: !a, %z: !a) -> (!a, !a) {
  %n = moe_launch.rows %x : !a
  %0 = moe_launch.call @unary rows %n (%x) : (!a) -> !a
  %1 = moe_launch.call @unary rows %n (%z) : (!a) -> !a
  %2 = moe_launch.call @unary rows %n (%0) : (!a) -> !a
  return %1, %2 : !a, !a
}

// RUN: moe-opt %s --moe-hoist-row-scales --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: moe-opt %t --cse --canonicalize -o %t.once
// RUN: moe-opt %t --moe-hoist-row-scales 2> /dev/null | diff - %t.once

!x = tensor<?x64xbf16>
!w = tensor<4x64x64xbf16>
!b = tensor<4x64xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>

// CHECK-LABEL: func @plain(
// CHECK-NEXT:    %[[A:.*]] = moe.activation (%arg0, row %arg3) by %arg2
// CHECK:           %[[V:.*]] = arith.mulf %{{.*}}, %row
// CHECK-NEXT:      moe.yield %[[V]]
// CHECK-NEXT:    }
// CHECK-NEXT:    %[[Y:.*]] = moe.grouped_linear %[[A]], %arg1 by %arg2 bias %arg4 scaled_by %arg3
// CHECK-NEXT:    return %[[Y]]
func.func @plain(%x: !x, %w: !w, %g: !g, %s: !row, %b: !b) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g bias %b : !x, !w -> !x
  // expected-remark @below {{hoisted the scaling above moe.grouped_linear at}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

// CHECK-LABEL: func @own_bias_scale(
// CHECK:         %[[S:.*]] = moe.activation (row %arg5, row %arg3) by %arg2 {{.*}} -> row tensor<?xf32>
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      arith.mulf
// CHECK-NEXT:      moe.yield
// CHECK:         scaled_by %[[S]]
func.func @own_bias_scale(%x: !x, %w: !w, %g: !g, %s: !row, %b: !b, %own: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g bias %b scaled_by %own : !row : !x, !w -> !x
  // expected-remark @below {{hoisted the scaling above moe.grouped_linear at}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

// The factor keeps its rounding.
// CHECK-LABEL: func @roundings(
// CHECK:         arith.truncf %row : f32 to f16
// CHECK-NOT:     arith.truncf
// CHECK:         moe.grouped_linear
func.func @roundings(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{hoisted the scaling above moe.grouped_linear at}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %narrow = arith.truncf %r : f32 to f16
    %factor = arith.extf %narrow : f16 to f32
    %product = arith.mulf %in, %factor : f32
    %rounded = arith.truncf %product : f32 to bf16
    %v = arith.extf %rounded : bf16 to f32
    moe.yield %v : f32
  }
  return %out : !x
}

// CHECK-LABEL: func @late_scale(
// CHECK-NEXT:    moe.gather
// CHECK-NEXT:    moe.activation
func.func @late_scale(%x: !x, %w: !w, %g: !g, %slots: tensor<?x2xf32>, %routing: !moe.routing<2>) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %s = moe.gather %slots by %routing : !moe.routing<2> : tensor<?x2xf32> -> !row
  // expected-remark @below {{hoisted the scaling above moe.grouped_linear at}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

// CHECK-LABEL: func @half_a_chain(
// CHECK:         %[[Y:.*]] = moe.grouped_linear
// CHECK-NEXT:    moe.activation (%[[Y]], row %arg3) {{.*}} -> tensor<?x64xf32>
func.func @half_a_chain(%x: !x, %w: !w, %g: !g, %s: !row) -> tensor<?x64xf32> {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{hoisted the scaling above moe.grouped_linear at}}
  %first = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  // expected-remark @below {{because the scaling changes the element type}}
  %out = moe.activation (%first, row %s) : (!x, !row) -> tensor<?x64xf32> {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : tensor<?x64xf32>
}

// CHECK-LABEL: func @pair(
// CHECK-NEXT:    interleave 8
// CHECK:           %[[GATE:.*]] = arith.mulf %in, %row
// CHECK-NEXT:      %[[UP:.*]] = arith.mulf
// CHECK-NEXT:      moe.yield %[[GATE]], %[[UP]]
func.func @pair(%x: !x, %wide: tensor<4x64x128xbf16>, %g: !g, %s: !row) -> !x {
  %a = moe.activation (%x) by %g : !g interleave 8 : (!x) -> pair tensor<?x128xbf16> {
  ^bb0(%in: f32):
    %exp = math.exp %in : f32
    moe.yield %in, %exp : f32, f32
  }
  %y = moe.grouped_linear %a, %wide by %g : tensor<?x128xbf16>, tensor<4x64x128xbf16> -> !x
  // expected-remark @below {{hoisted the scaling above moe.grouped_linear at}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

// Only dead code says that %y has two rows for each token, so the compiled
// functions take any row count for it.
//
// RUN: moe-run %s --device=cpu --verify --rows=9 | FileCheck %s

!x = tensor<?x4xf32>
!r = !moe.routing<2>

// CHECK-LABEL: @dead_op
// CHECK:         result0: f32[9, 4]
// CHECK:         verified
func.func @dead_op(%y: !x, %ids: tensor<?x2xi32>) -> !x {
  %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<3>, !r
  %unused = moe.combine %y by %r : !r : !x -> !x
  %out = moe.activation relu(%y) : (!x) -> !x
  return %out : !x
}

func.func private @both(%y: !x, %r: !r) -> (!x, !x) {
  %sum = moe.combine %y by %r : !r : !x -> !x
  %out = moe.activation relu(%y) : (!x) -> !x
  return %sum, %out : !x, !x
}

// CHECK-LABEL: @dead_result_of_call
// CHECK:         verified
func.func @dead_result_of_call(%y: !x, %r: !r) -> !x {
  %unused, %out = call @both(%y, %r) : (!x, !r) -> (!x, !x)
  return %out : !x
}

// CHECK-LABEL: @dead_input
// CHECK:         result0: f32[18, 4]
// CHECK:         result1: f32[9, 4]
// CHECK:         verified
func.func @dead_input(%x: !x, %y: !x, %r: !r) -> (!x, !x) {
  %xs = moe.gather %x by %r : !r : !x -> !x
  %unused, %out = moe.activation (%xs, %y) : (!x, !x) -> (!x, !x) {
  ^bb0(%first: f32, %second: f32):
    %tanh = math.tanh %second : f32
    moe.yield %first, %tanh : f32, f32
  }
  return %xs, %out : !x, !x
}

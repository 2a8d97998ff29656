// The whole layer, in both directions.
//
// DEFINE: %{run} = moe-run %s --device=cpu --verify --differentiate --rows=25
// RUN: %{run} | FileCheck %s
// RUN: %{run} --recipe=fp8_block | FileCheck %s

!x = tensor<?x128xbf16>
!h = tensor<?x256xbf16>
!w1 = tensor<4x256x128xbf16>
!w2 = tensor<4x128x128xbf16>
!ids = tensor<?x3xi32>
!slots = tensor<?x3xbf16>
!row = tensor<?xbf16>
!r = !moe.routing<3>

// CHECK-LABEL: @biased_backward{{$}}
// CHECK:         x.grad: ok
// CHECK-NEXT:    w1.grad: ok
// CHECK-NEXT:    b1.grad: ok
// CHECK-NEXT:    b2.grad: ok
// CHECK-NEXT:    weights.grad: ok
// CHECK-LABEL: @biased_backward_weights
// CHECK:         w2.grad: ok
func.func @biased(%x: !x, %w1: !w1, %b1: tensor<4x256xbf16>, %w2: !w2 {moe.grad_delayed},
                  %b2: tensor<4x128xbf16>, %ids: !ids, %weights: !slots) -> !x {
  %g, %r = moe.route %ids : !ids -> !moe.groups<4>, !r
  %xs = moe.gather %x by %r : !r : !x -> !x
  %s = moe.gather %weights by %r : !r : !slots -> !row
  %h = moe.grouped_linear %xs, %w1 by %g bias %b1 : !x, !w1 -> !h
  %a = moe.activation swiglu(pair %h, row %s) : (!h, !row) -> !x
  %y = moe.grouped_linear %a, %w2 by %g bias %b2 scaled_by %s : !row : !x, !w2 -> !x
  %out = moe.combine %y by %r : !r : !x -> !x
  return %out : !x
}

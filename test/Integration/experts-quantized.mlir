// The whole layer on tokens and weights that arrive quantized.
//
// RUN: moe-run %s --device=cpu --verify --differentiate --rows=25 | FileCheck %s

!xq = !moe.quantized<?x256, fp8_1x128>
!x = tensor<?x256xbf16>
!a = tensor<?x128xbf16>
!w1 = tensor<4x256x256xbf16>
!w2 = !moe.quantized<4x256x128, fp8_128x128>
!r = !moe.routing<2>

// CHECK-LABEL: @layer_backward
// CHECK:         w1.grad: ok: {{.*}} tolerance 4e-02{{$}}
// CHECK-NEXT:    weights.grad: ok
func.func @layer(%x: !xq, %w1: !w1, %w2: !w2, %ids: tensor<?x2xi64>, %weights: tensor<?x2xf32>)
    -> !x attributes {moe.recipe = #moe.recipe<fp8_block>} {
  %g, %r = moe.route %ids : tensor<?x2xi64> -> !moe.groups<4>, !r
  %xs = moe.gather %x by %r : !r : !xq -> !xq
  %s = moe.gather %weights by %r : !r : tensor<?x2xf32> -> tensor<?xf32>
  %h = moe.grouped_linear %xs, %w1 by %g : !xq, !w1 -> !x
  %a = moe.activation swiglu(pair %h, row %s) : (!x, tensor<?xf32>) -> !a
  %y = moe.grouped_linear %a, %w2 by %g : !a, !w2 -> !x
  %out = moe.combine %y by %r : !r : !x -> !x
  return %out : !x
}

// RUN: moe-opt %s --moe-fuse='target=sm_90a' --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: moe-opt %t --moe-fuse 2> /dev/null | diff - %t

!x = tensor<?x256xbf16>
!h = tensor<?x512xbf16>
!w1 = tensor<4x512x256xbf16>
!w = tensor<4x256x256xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>

func.func private @observe(!h)

// CHECK-LABEL: func @scale_defined_after_the_linear
// CHECK-NEXT:    %[[S:.*]] = moe.activation
// CHECK:         moe.fused
// CHECK-NEXT:      %[[H:.*]] = moe.grouped_linear
// CHECK-NEXT:      moe.activation (pair %[[H]], row %[[S]])
func.func @scale_defined_after_the_linear(%x: !x, %w1: !w1, %w2: !w, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  %s = moe.activation (%x) : (!x) -> (row !row) {
  ^bb0(%v: f32):
    moe.yield %v : f32
  }
  // expected-remark @+1 {{fused linear -> activation -> linear}}
  %a = moe.activation swiglu(pair %h, row %s) by %g : !g : (!h, !row) -> !x
  %y = moe.grouped_linear %a, %w2 by %g : !x, !w -> !x
  return %y : !x
}

// The second user, and what depends on it, move after the window.
// CHECK-LABEL: func @second_user
// CHECK-NEXT:    %[[R:.*]]:2 = moe.fused "hopper" -> tensor<?x512xbf16>, tensor<?x256xbf16>
// CHECK:         %[[B:.*]] = moe.grouped_linear %[[R]]#0, transposed
// CHECK-NEXT:    %[[C:.*]] = moe.grouped_linear %[[B]]
// CHECK-NEXT:    return %[[R]]#1, %[[C]]
func.func @second_user(%x: !x, %w1: !w1, %w2: !w, %g: !g) -> (!x, !x) {
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  %b = moe.grouped_linear %h, transposed %w1 by %g : !h, !w1 -> !x
  %c = moe.grouped_linear %b, %w2 by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation -> linear}}
  %a = moe.activation swiglu(pair %h) by %g : !g : (!h) -> !x
  %y = moe.grouped_linear %a, %w2 by %g : !x, !w -> !x
  return %y, %c : !x, !x
}

// CHECK-LABEL: func @scale_made_from_the_product
// CHECK-NOT:     moe.fused
func.func @scale_made_from_the_product(%x: !x, %w1: !w1, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h loc("first")
  %s = builtin.unrealized_conversion_cast %h : !h to !row loc("norm")
  // expected-remark @+1 {{not fused: moe.grouped_linear 'first' stays apart because builtin.unrealized_conversion_cast 'norm' uses a value of the window and the window uses its result}}
  %a = moe.activation swiglu(pair %h, row %s) by %g : !g : (!h, !row) -> !x
  return %a : !x
}

// CHECK-LABEL: func @bias_scale_made_from_the_activation
// CHECK-NEXT:    %[[A:.*]] = moe.fused
// CHECK:         %[[S:.*]] = builtin.unrealized_conversion_cast %[[A]]
// CHECK-NEXT:    moe.grouped_linear %[[A]], {{.*}} scaled_by %[[S]]
func.func @bias_scale_made_from_the_activation(%x: !x, %w: !w, %b: tensor<4x256xbf16>, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{partly fused: linear -> activation for backend hopper; {{.*}} the window uses its result}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  %s = builtin.unrealized_conversion_cast %a : !x to !row
  %y = moe.grouped_linear %a, %w by %g bias %b scaled_by %s : !row : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: func @second_user_has_effects
// CHECK-NOT:     moe.fused
func.func @second_user_has_effects(%x: !x, %w1: !w1, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  func.call @observe(%h) : (!h) -> ()
  // expected-remark-re @+1 {{not fused: {{.*}} because func.call at {{[0-9]+}}:3 uses a value of the window before its end, and may have side effects}}
  %a = moe.activation swiglu(pair %h) by %g : !g : (!h) -> !x
  return %a : !x
}

// CHECK-LABEL: func @linear_in_another_block
// CHECK-NOT:     moe.fused
func.func @linear_in_another_block(%x: !x, %w: !w, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  cf.br ^next
^next:
  // expected-remark @+1 {{stays apart because it is in another block than the activation}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  return %a : !x
}

// CHECK-LABEL: func @one_linear_two_activations
// CHECK-NEXT:    %[[R:.*]]:2 = moe.fused
// CHECK-NOT:     moe.fused
// CHECK:         moe.activation (%[[R]]#0)
func.func @one_linear_two_activations(%x: !x, %w: !w, %g: !g) -> (!x, !x) {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation for}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} because it is fused with another activation}}
  %b = moe.activation silu(%h) by %g : !g : (!x) -> !x
  return %a, %b : !x, !x
}

!r = !moe.routing<2>

// CHECK-LABEL: func @route_in_another_block
// CHECK-NOT:     moe.fused
// CHECK:         return
func.func @route_in_another_block(%ids: tensor<?x2xi32>, %weights: tensor<?x2xf32>) -> !row {
  %g, %r = moe.route %ids : tensor<?x2xi32> -> !g, !r
  cf.br ^next
^next:
  // expected-remark-re @+1 {{not folded: moe.route at {{.*}} because it is in another block}}
  %s = moe.gather %weights by %r : !r : tensor<?x2xf32> -> !row
  return %s : !row
}

// A gather of a matrix is cloned, so it can follow its user.
// CHECK-LABEL: func @gather_in_another_block
// CHECK-NEXT:    cf.br
// CHECK:         moe.fused
// CHECK-NEXT:      moe.gather
// CHECK-NEXT:      moe.quantize
func.func @gather_in_another_block(%x: !x, %r: !r) -> !moe.quantized<?x256, fp8_row> {
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  cf.br ^next
^next:
  %q = moe.quantize %xs : !x -> !moe.quantized<?x256, fp8_row>
  return %q : !moe.quantized<?x256, fp8_row>
}

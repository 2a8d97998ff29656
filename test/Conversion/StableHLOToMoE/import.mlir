// RUN: moe-opt %s --allow-unregistered-dialect --moe-import-stablehlo=strict=true -o %t
// RUN: FileCheck %s < %t
// RUN: moe-run %t --device=cpu --verify

!x = tensor<8x4xbf16>
!w = tensor<2x4x4xbf16>
!sizes = tensor<2xi32>
#forward = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>
#wgrad = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>

// exp(0) is 1, so the dead rows of a result must be computed.
// CHECK-LABEL: @escapes(
// CHECK: moe.activation (%{{[0-9]+}}) : (
func.func @escapes(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %a = "stablehlo.exponential"(%h) : (!x) -> !x
  return %a : !x
}

// CHECK-LABEL: @escapes_as_zero
// CHECK: moe.activation (%{{[0-9]+}}) by
func.func @escapes_as_zero(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %a = "stablehlo.tanh"(%h) : (!x) -> !x
  return %a : !x
}

// Other groups may have live rows where these have dead ones.
// CHECK-LABEL: @regrouped
// CHECK: moe.activation (%{{[0-9]+}}) : (
func.func @regrouped(%x: !x, %w: !w, %s: !sizes, %t: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %a = "stablehlo.logistic"(%h) : (!x) -> !x
  %y = "chlo.ragged_dot"(%a, %w, %t) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  return %y : !x
}

// A wgrad has any result type, and either orientation.
// CHECK-LABEL: @wgrads
// CHECK: moe.grouped_wgrad transposed %arg1, %arg0 {{.*}} -> tensor<2x4x6xf32>
// CHECK-NEXT: moe.grouped_wgrad %arg1, %arg0 {{.*}} -> tensor<2x6x4xf16>
// CHECK-NEXT: return
func.func @wgrads(%x: !x, %w: tensor<8x6xbf16>, %s: !sizes) -> (tensor<2x4x6xf32>, tensor<2x6x4xf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #wgrad}> : (!x, tensor<8x6xbf16>, !sizes) -> tensor<2x4x6xf32>
  %xt = "stablehlo.transpose"(%x) <{permutation = array<i64: 1, 0>}> : (!x) -> tensor<4x8xbf16>
  %d = "chlo.ragged_dot"(%xt, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]>}> : (tensor<4x8xbf16>, tensor<8x6xbf16>, !sizes) -> tensor<2x4x6xf32>
  %t = "stablehlo.transpose"(%d) <{permutation = array<i64: 0, 2, 1>}> : (tensor<2x4x6xf32>) -> tensor<2x6x4xf32>
  %n = "stablehlo.convert"(%t) : (tensor<2x6x4xf32>) -> tensor<2x6x4xf16>
  return %h, %n : tensor<2x4x6xf32>, tensor<2x6x4xf16>
}

// A sum is whole only after its activation, so a second one takes it.
// CHECK-LABEL: @centered
// CHECK: %[[SUM:.*]] = moe.activation (%[[H:[0-9]+]]) by {{.*}} -> row tensor<8xbf16>
// CHECK: moe.activation (%[[H]], row %[[SUM]])
func.func @centered(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %zero = "stablehlo.constant"() <{value = dense<0.0> : tensor<bf16>}> : () -> tensor<bf16>
  %sum = "stablehlo.reduce"(%h, %zero) <{dimensions = array<i64: 1>}> ({
  ^bb0(%p: tensor<bf16>, %q: tensor<bf16>):
    %r = "stablehlo.add"(%p, %q) : (tensor<bf16>, tensor<bf16>) -> tensor<bf16>
    "stablehlo.return"(%r) : (tensor<bf16>) -> ()
  }) : (!x, tensor<bf16>) -> tensor<8xbf16>
  %b = "stablehlo.broadcast_in_dim"(%sum) <{broadcast_dimensions = array<i64: 0>}> : (tensor<8xbf16>) -> !x
  %a = "stablehlo.subtract"(%h, %b) : (!x, !x) -> !x
  return %a : !x
}

// A narrower result adds no rounding that the dot does not state.
// CHECK-LABEL: @narrower_result
// CHECK: %[[H:.*]] = moe.grouped_linear {{.*}} -> tensor<8x4xf32>
// CHECK-NEXT: moe.activation (%[[H]]) by {{.*}} -> tensor<8x4xbf16>
func.func @narrower_result(%x: tensor<8x4xf32>, %w: tensor<2x4x4xf32>, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<8x4xf32>, tensor<2x4x4xf32>, !sizes) -> !x
  return %h : !x
}

// RUN: moe-opt %s --allow-unregistered-dialect --moe-import-stablehlo --verify-diagnostics

!x = tensor<8x4xbf16>
!w = tensor<2x4x4xbf16>
!sizes = tensor<2xi32>
#forward = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>
#wgrad = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>

func.func @two_operands(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{'chlo.ragged_dot' op expects 3 operands, 1 result and 0 regions, but got 2, 1 and 0}}
  %h = "chlo.ragged_dot"(%x, %w) : (!x, !w) -> !x
  return
}

func.func @no_tensor(%x: !x, %w: !w, %s: i32) {
  // expected-error @below {{expects tensors, but got i32}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, i32) -> !x
  return
}

func.func @odd_properties(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{expects 'ragged_dot_dimension_numbers' to be a #chlo.ragged_dot with fields among}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <[1]> : (!x, !w, !sizes) -> !x
  return
}

func.func @unknown_field(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{but got #chlo.ragged_dot<sideways = [1]>}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<sideways = [1]>}> : (!x, !w, !sizes) -> !x
  return
}

func.func @huge_dimension(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{to be a #chlo.ragged_dot}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [100000000000000000000], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (!x, !w, !sizes) -> !x
  return
}

func.func @dimension_out_of_range(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{expects dimensions of tensor<2x4x4xbf16>, but got 3}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [3], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (!x, !w, !sizes) -> !x
  return
}

func.func @no_ragged_dimension(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{expects one ragged dimension}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [], rhs_group_dimensions = [0]>}> : (!x, !w, !sizes) -> !x
  return
}

func.func @contracted_groups(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{at most one group dimension that is not contracted}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (!x, !w, !sizes) -> !x
  return
}

func.func @precision(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{expects a precision among DEFAULT, HIGH, HIGHEST, but got #chlo<precision LOW>}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward, precision_config = [#chlo<precision LOW>]}> : (!x, !w, !sizes) -> !x
  return
}

func.func @group_count(%x: !x, %w: !w, %s: tensor<3xi32>) {
  // expected-error @below {{expects the weight to be tensor<3x4x4xbf16>, but got tensor<2x4x4xbf16>}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, tensor<3xi32>) -> !x
  return
}

func.func @result_shape(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{expects the result to be tensor<8x4xbf16>, but got tensor<8xbf16>}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> tensor<8xbf16>
  return
}

func.func @wgrad_rows(%x: !x, %w: tensor<6x4xbf16>, %s: !sizes) {
  // expected-error @below {{expects operand #1 to be tensor<8x4xbf16>, but got tensor<6x4xbf16>}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #wgrad}> : (!x, tensor<6x4xbf16>, !sizes) -> !w
  return
}

func.func @short_composite(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{to be 6 lists of i64}}
  %h = "stablehlo.composite"(%x, %w, %s) <{name = "chlo.ragged_dot", version = 1 : i32, composite_attributes = {ragged_dot_dimension_numbers = [dense<1> : tensor<1xi64>, "two"]}}> : (!x, !w, !sizes) -> !x
  return
}

func.func @permutation(%x: !x, %w: !w, %s: !sizes) {
  // expected-error @below {{expects 'permutation' to name each dimension once}}
  %t = "stablehlo.transpose"(%w) <{permutation = array<i64: 0, 1, 1>}> : (!w) -> !w
  %h = "chlo.ragged_dot"(%x, %t, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  return
}

func.func @arity(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{'stablehlo.add' op expects 2 operands}}
  %a = "stablehlo.add"(%h) : (!x) -> !x
  return
}

func.func @operand_shape(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects operand #1 to be tensor<8x4xbf16>, but got tensor<2x4x4xbf16>}}
  %a = "stablehlo.add"(%h, %w) : (!x, !w) -> !x
  return
}

func.func @operand_type(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects one float type, but got bf16 and f32}}
  %a = "stablehlo.tanh"(%h) : (!x) -> tensor<8x4xf32>
  return
}

func.func @direction(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects a comparison_direction among EQ, NE, GE, GT, LE, LT}}
  %a = "stablehlo.compare"(%h, %x) <{comparison_direction = #stablehlo<comparison_direction UP>}> : (!x, !x) -> tensor<8x4xi1>
  return
}

func.func @constant(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects 'value' to be a tensor<bf16>}}
  %a = "stablehlo.constant"() <{value = 1.0 : f32}> : () -> tensor<bf16>
  return
}

func.func @broadcast(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects 'broadcast_dimensions' to map}}
  %a = "stablehlo.broadcast_in_dim"(%h) <{broadcast_dimensions = array<i64: 0, 2>}> : (!x) -> !x
  return
}

func.func @slice_rank(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects 'start_indices' to be an array of 2 i64}}
  %a = "stablehlo.slice"(%h) <{start_indices = array<i64: 0>, limit_indices = array<i64: 8, 2>, strides = array<i64: 1, 1>}> : (!x) -> tensor<8x2xbf16>
  return
}

func.func @slice_bounds(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects bounds that take tensor<8x2xbf16> from tensor<8x4xbf16>}}
  %a = "stablehlo.slice"(%h) <{start_indices = array<i64: 0, 2>, limit_indices = array<i64: 8, 9>, strides = array<i64: 1, 1>}> : (!x) -> tensor<8x2xbf16>
  return
}

func.func @gather_numbers(%x: !x, %w: !w, %s: !sizes, %i: tensor<2x1xi32>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects 'dimension_numbers' to be a #stablehlo.gather}}
  %a = "stablehlo.gather"(%h, %i) <{dimension_numbers = "columns", slice_sizes = array<i64: 8, 1>}> : (!x, tensor<2x1xi32>) -> tensor<8x2xbf16>
  return
}

func.func @paddings(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %c = "stablehlo.constant"() <{value = dense<0.0> : tensor<bf16>}> : () -> tensor<bf16>
  // expected-error @below {{expects paddings that make tensor<8x8xbf16> of tensor<8x4xbf16>}}
  %a = "stablehlo.pad"(%h, %c) <{edge_padding_low = array<i64: 0, 4>, edge_padding_high = array<i64: 0, 4>, interior_padding = array<i64: 0, 0>}> : (!x, tensor<bf16>) -> tensor<8x8xbf16>
  return
}

func.func @concatenate(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-error @below {{expects 'dimension' to be an i64 below the rank, 2}}
  %a = "stablehlo.concatenate"(%h, %h) <{dimension = -1 : i64}> : (!x, !x) -> tensor<8x8xbf16>
  return
}

func.func @integers(%x: !x, %w: !w, %s: !sizes) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %c = "stablehlo.constant"() <{value = dense<0> : tensor<2xi32>}> : () -> tensor<2xi32>
  // expected-error @below {{expects a result of 2 elements, but got tensor<3xi32>}}
  %a = "stablehlo.reshape"(%c) : (tensor<2xi32>) -> tensor<3xi32>
  return
}

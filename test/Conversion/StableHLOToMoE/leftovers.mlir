// RUN: moe-opt %s --allow-unregistered-dialect --moe-import-stablehlo --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<8x4xbf16>
!w = tensor<2x4x4xbf16>
!sizes = tensor<2xi32>
#forward = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>

// CHECK-LABEL: @wider_result
// CHECK-NEXT: "chlo.ragged_dot"
func.func @wider_result(%x: !x, %w: !w, %s: !sizes) {
  // expected-remark @below {{a linear rounds to its operands' bf16, but preferred_element_type is f32; convert the result back before any other use, or allow the rounding with round-dots=true}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> tensor<8x4xf32>
  return
}

func.func @mixed_operands(%x: tensor<8x4xf32>, %w: !w, %s: !sizes) {
  // expected-remark @below {{it makes f32 of f32 and bf16}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<8x4xf32>, !w, !sizes) -> tensor<8x4xf32>
  return
}

func.func @unsigned_sizes(%x: !x, %w: !w, %s: tensor<2xui32>) {
  // expected-remark @below {{its group sizes are tensor<2xui32>}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, tensor<2xui32>) -> !x
  return
}

func.func @batched(%x: tensor<2x8x4xbf16>, %w: tensor<2x2x4x4xbf16>, %s: tensor<2x2xi32>) {
  // expected-remark @below {{it has batching dimensions}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [2], lhs_ragged_dimensions = [1], rhs_group_dimensions = [1]>}> : (tensor<2x8x4xbf16>, tensor<2x2x4x4xbf16>, tensor<2x2xi32>) -> tensor<2x8x4xbf16>
  return
}

func.func @rank_three(%x: tensor<2x8x4xbf16>, %w: !w, %s: !sizes) {
  // expected-remark @below {{it does not contract one dimension of a matrix}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [1], rhs_group_dimensions = [0]>}> : (tensor<2x8x4xbf16>, !w, !sizes) -> tensor<2x8x4xbf16>
  return
}

func.func @groups_last(%x: !x, %w: tensor<4x4x2xbf16>, %s: !sizes) {
  // expected-remark @below {{its weight's groups, are not stored along the first dimension}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0], rhs_group_dimensions = [2]>}> : (!x, tensor<4x4x2xbf16>, !sizes) -> !x
  return
}

func.func @wide_weight(%x: !x, %w: tensor<2x4x4x4xbf16>, %s: !sizes) {
  // expected-remark @below {{its weight is not one matrix for each group}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, tensor<2x4x4x4xbf16>, !sizes) -> tensor<8x4x4xbf16>
  return
}

func.func @ragged_columns(%x: tensor<4x8xbf16>, %w: !x, %s: !sizes) {
  // expected-remark @below {{its rows are not stored along the first dimension}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]>}> : (tensor<4x8xbf16>, !x, !sizes) -> !w
  return
}

func.func @dynamic_width(%x: tensor<8x?xbf16>, %w: !w, %s: !sizes) {
  // expected-remark @below {{only the row count may be dynamic}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<8x?xbf16>, !w, !sizes) -> !x
  return
}

func.func @unranked(%x: tensor<*xbf16>, %w: !w, %s: !sizes) {
  // expected-remark @below {{has no rank, or an encoding}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<*xbf16>, !w, !sizes) -> !x
  return
}

func.func @unknown_attribute(%x: !x, %w: !w, %s: !sizes) {
  // expected-remark @below {{its attribute 'algorithm' would be lost}}
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward, algorithm = 1}> : (!x, !w, !sizes) -> !x
  return
}

func.func @newer_composite(%x: !x, %w: !w, %s: !sizes) {
  // expected-remark @below {{only version 1 of its composite is known}}
  %h = "stablehlo.composite"(%x, %w, %s) <{name = "chlo.ragged_dot", version = 2 : i32, decomposition = @decomposition, composite_attributes = {}}> : (!x, !w, !sizes) -> !x
  return
}

// CHECK: func.func private @decomposition
func.func private @decomposition(!x, !w, !sizes) -> !x

// expected-remark @below {{not imported: 1 more op}}
func.func @used_before_defined(%x: !x, %w: !w, %s: !sizes) {
  "stablehlo.while"() ({
    %t = "stablehlo.tanh"(%t) : (!x) -> !x
    // expected-remark @below {{it lies inside stablehlo.while}}
    %h = "chlo.ragged_dot"(%t, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
    "stablehlo.return"() : () -> ()
  }) : () -> ()
  return
}

// expected-remark @below {{not imported: 1 more op}}
func.func @in_an_unknown_op(%x: !x, %w: !w, %s: !sizes) {
  "other.holder"() ({
    // expected-remark @below {{it lies inside other.holder}}
    %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
    "stablehlo.return"() : () -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: @unknown_op
// CHECK: %[[H:.*]] = moe.grouped_linear
// CHECK-NEXT: %[[T:.*]] = "stablehlo.tan"(%[[H]])
// CHECK-NEXT: moe.grouped_linear %[[T]]
func.func @unknown_op(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{stablehlo.tan stays because no moe op does its work}}
  %a = "stablehlo.tan"(%h) : (!x) -> !x
  %y = "chlo.ragged_dot"(%a, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  return %y : !x
}

func.func @master_weights(%x: !x, %w: tensor<2x4x4xf32>, %s: !sizes) -> (!x) {
  // expected-remark @below {{an activation's inputs hold bf16, f16 or f32 and are [rows] or [rows, width], but this one is tensor<2x4x4xf32>}}
  %v = "stablehlo.convert"(%w) : (tensor<2x4x4xf32>) -> !w
  %h = "chlo.ragged_dot"(%x, %v, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  return %h : !x
}

func.func @constant_sizes(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  // expected-remark @below {{it is not one real number; pass it as an argument}}
  %c = "stablehlo.constant"() <{value = dense<[3, 5]> : !sizes}> : () -> !sizes
  %h = "chlo.ragged_dot"(%x, %w, %c) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  return %h : !x
}

func.func @scale_by_column(%x: !x, %w: !w, %s: !sizes, %c: tensor<4xbf16>) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{only a constant or a value per row can be broadcast}}
  %b = "stablehlo.broadcast_in_dim"(%c) <{broadcast_dimensions = array<i64: 1>}> : (tensor<4xbf16>) -> !x
  %a = "stablehlo.multiply"(%h, %b) : (!x, !x) -> !x
  return %a : !x
}

// expected-remark @below {{not imported: 1 more op}}
func.func @scale_from_a_matrix(%x: !x, %w: !w, %s: !sizes, %m: tensor<8x2xbf16>) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %c = "stablehlo.slice"(%m) <{start_indices = array<i64: 0, 0>, limit_indices = array<i64: 8, 1>, strides = array<i64: 1, 1>}> : (tensor<8x2xbf16>) -> tensor<8x1xbf16>
  // expected-remark @below {{a column that was cut from a matrix cannot be broadcast}}
  %b = "stablehlo.broadcast_in_dim"(%c) <{broadcast_dimensions = array<i64: 0, 1>}> : (tensor<8x1xbf16>) -> !x
  %a = "stablehlo.multiply"(%h, %b) : (!x, !x) -> !x
  return %a : !x
}

func.func @reshaped(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x2x2xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{only a constant or a value per row can be reshaped}}
  %a = "stablehlo.reshape"(%h) : (!x) -> tensor<8x2x2xbf16>
  return %a : tensor<8x2x2xbf16>
}

func.func @mask_argument(%x: !x, %w: !w, %s: !sizes, %m: tensor<8x4xi1>) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{but this one is tensor<8x4xi1>}}
  %a = "stablehlo.select"(%m, %h, %x) : (tensor<8x4xi1>, !x, !x) -> !x
  return %a : !x
}

func.func @mask_result(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x4xi1>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{an activation's results hold bf16, f16 or f32}}
  %a = "stablehlo.compare"(%h, %x) <{comparison_direction = #stablehlo<comparison_direction GT>}> : (!x, !x) -> tensor<8x4xi1>
  return %a : tensor<8x4xi1>
}

func.func @total_order(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x4xi1>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{an activation cannot compare in total order}}
  %a = "stablehlo.compare"(%h, %x) <{comparison_direction = #stablehlo<comparison_direction GT>, compare_type = #stablehlo<comparison_type TOTALORDER>}> : (!x, !x) -> tensor<8x4xi1>
  return %a : tensor<8x4xi1>
}

func.func @to_integers(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x4xi32>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{an activation has no such op on i32}}
  %a = "stablehlo.convert"(%h) : (!x) -> tensor<8x4xi32>
  return %a : tensor<8x4xi32>
}

func.func @accuracy(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{its attribute 'result_accuracy' would be lost}}
  %a = "stablehlo.exponential"(%h) <{result_accuracy = #stablehlo.result_accuracy<ulps = 1, mode = #stablehlo.result_accuracy_mode<TOLERANCE>>}> : (!x) -> !x
  return %a : !x
}

func.func @odd_precision(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{it rounds to neither bf16 nor f32}}
  %a = "stablehlo.reduce_precision"(%h) <{exponent_bits = 4 : i32, mantissa_bits = 3 : i32}> : (!x) -> !x
  return %a : !x
}

func.func @middle_columns(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x2xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{it is not over all rows and one half, or every second column, of a matrix}}
  %a = "stablehlo.slice"(%h) <{start_indices = array<i64: 0, 1>, limit_indices = array<i64: 8, 3>, strides = array<i64: 1, 1>}> : (!x) -> tensor<8x2xbf16>
  return %a : tensor<8x2xbf16>
}

// expected-remark @below {{not imported: 1 more op}}
func.func @shuffled_columns(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x2xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %i = "stablehlo.constant"() <{value = dense<[[2], [0]]> : tensor<2x1xi32>}> : () -> tensor<2x1xi32>
  // expected-remark @below {{it is not over all rows and one half, or every second column, of a matrix}}
  %a = "stablehlo.gather"(%h, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 8, 1>}> : (!x, tensor<2x1xi32>) -> tensor<8x2xbf16>
  return %a : tensor<8x2xbf16>
}

// expected-remark @below {{not imported: 1 more op}}
func.func @quarter(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x1xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %b = "stablehlo.slice"(%h) <{start_indices = array<i64: 0, 0>, limit_indices = array<i64: 8, 2>, strides = array<i64: 1, 1>}> : (!x) -> tensor<8x2xbf16>
  // expected-remark @below {{it needs matrices of more widths than a pair's and its half}}
  %a = "stablehlo.slice"(%b) <{start_indices = array<i64: 0, 0>, limit_indices = array<i64: 8, 1>, strides = array<i64: 1, 1>}> : (tensor<8x2xbf16>) -> tensor<8x1xbf16>
  return %a : tensor<8x1xbf16>
}

// expected-remark @below {{not imported: 2 more op}}
func.func @two_layouts(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x2xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %b = "stablehlo.slice"(%h) <{start_indices = array<i64: 0, 0>, limit_indices = array<i64: 8, 2>, strides = array<i64: 1, 1>}> : (!x) -> tensor<8x2xbf16>
  %c = "stablehlo.slice"(%h) <{start_indices = array<i64: 0, 0>, limit_indices = array<i64: 8, 4>, strides = array<i64: 1, 2>}> : (!x) -> tensor<8x2xbf16>
  // expected-remark @below {{it needs both halves and alternating columns}}
  %a = "stablehlo.add"(%b, %c) : (tensor<8x2xbf16>, tensor<8x2xbf16>) -> tensor<8x2xbf16>
  return %a : tensor<8x2xbf16>
}

func.func @stacked_rows(%x: !x, %w: !w, %s: !sizes) -> (tensor<16x4xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{it does not join the two halves of a matrix}}
  %a = "stablehlo.concatenate"(%h, %x) <{dimension = 0 : i64}> : (!x, !x) -> tensor<16x4xbf16>
  return %a : tensor<16x4xbf16>
}

// expected-remark @below {{not imported: 1 more op}}
func.func @padded_with_ones(%x: !x, %w: !w, %s: !sizes) -> (tensor<8x8xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %c = "stablehlo.constant"() <{value = dense<1.0> : tensor<bf16>}> : () -> tensor<bf16>
  // expected-remark @below {{it does not pad floats with zeros}}
  %a = "stablehlo.pad"(%h, %c) <{edge_padding_low = array<i64: 0, 0>, edge_padding_high = array<i64: 0, 4>, interior_padding = array<i64: 0, 0>}> : (!x, tensor<bf16>) -> tensor<8x8xbf16>
  return %a : tensor<8x8xbf16>
}

// expected-remark @below {{not imported: 1 more op}}
func.func @scattered_into_values(%x: !x, %w: !w, %s: !sizes, %t: tensor<8x8xbf16>) -> (tensor<8x8xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  %i = "stablehlo.constant"() <{value = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  // expected-remark @below {{it does not add one matrix of floats into zeros}}
  %a = "stablehlo.scatter"(%t, %i, %h) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [1]>}> ({
  ^bb0(%p: tensor<bf16>, %q: tensor<bf16>):
    %r = "stablehlo.add"(%p, %q) : (tensor<bf16>, tensor<bf16>) -> tensor<bf16>
    "stablehlo.return"(%r) : (tensor<bf16>) -> ()
  }) : (tensor<8x8xbf16>, tensor<1xi32>, !x) -> tensor<8x8xbf16>
  return %a : tensor<8x8xbf16>
}

func.func @no_grid(%x: !x, %w: !w, %s: !sizes) -> (tensor<6x4xbf16>) {
  // expected-remark @below {{no tensor of that shape is at hand}}
  %c = "stablehlo.constant"() <{value = dense<1.0> : tensor<6x4xbf16>}> : () -> tensor<6x4xbf16>
  %h = "chlo.ragged_dot"(%c, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<6x4xbf16>, !w, !sizes) -> tensor<6x4xbf16>
  return %h : tensor<6x4xbf16>
}

func.func @recursive(%x: !x, %w: !w, %s: !sizes) -> (!x) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  // expected-remark @below {{its callee is recursive, or is not one block}}
  %a = call @forever(%h) : (!x) -> !x
  return %a : !x
}

func.func private @forever(%x: !x) -> !x {
  %y = call @forever(%x) : (!x) -> !x
  return %y : !x
}

// The limit is another tensor's row count, which nothing says is the same.
// expected-remark @below {{not imported: 6 more op}}
func.func @some_rows(%x: tensor<?x4xbf16>, %w: !w, %s: !sizes, %t: tensor<?x4xbf16>) -> (tensor<?x2xbf16>) {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<?x4xbf16>, !w, !sizes) -> tensor<?x4xbf16>
  %n = "stablehlo.get_dimension_size"(%t) <{dimension = 0 : i64}> : (tensor<?x4xbf16>) -> tensor<i32>
  %rows = "stablehlo.reshape"(%n) : (tensor<i32>) -> tensor<1xi32>
  %two = "stablehlo.constant"() <{value = dense<2> : tensor<1xi32>}> : () -> tensor<1xi32>
  %limit = "stablehlo.concatenate"(%rows, %two) <{dimension = 0 : i64}> : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %start = "stablehlo.constant"() <{value = dense<0> : tensor<2xi32>}> : () -> tensor<2xi32>
  %step = "stablehlo.constant"() <{value = dense<1> : tensor<2xi32>}> : () -> tensor<2xi32>
  // expected-remark @below {{it is not over all rows and one half, or every second column, of a matrix}}
  %a = "stablehlo.real_dynamic_slice"(%h, %start, %limit, %step) : (tensor<?x4xbf16>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x2xbf16>
  return %a : tensor<?x2xbf16>
}

// expected-remark @below {{not imported: 3 more op}}
func.func @constrained_rows(%x: tensor<?x4xbf16>, %w: !w, %s: !sizes) -> (tensor<?x4xbf16>) {
  %n = "stablehlo.get_dimension_size"(%x) <{dimension = 0 : i64}> : (tensor<?x4xbf16>) -> tensor<i32>
  %least = "stablehlo.constant"() <{value = dense<16> : tensor<i32>}> : () -> tensor<i32>
  %ok = "stablehlo.compare"(%n, %least) <{comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
  // expected-remark @below {{it asserts more than that rows exist or are equally many}}
  "stablehlo.custom_call"(%ok) <{call_target_name = "shape_assertion"}> : (tensor<i1>) -> ()
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<?x4xbf16>, !w, !sizes) -> tensor<?x4xbf16>
  return %h : tensor<?x4xbf16>
}

// The assertion is no obstacle, and stays for whatever runs the rest.
// CHECK-LABEL: @some_rows_exist
// CHECK: shape_assertion
// expected-remark @below {{not imported: 4 more op}}
func.func @some_rows_exist(%x: tensor<?x4xbf16>, %w: !w, %s: !sizes) -> (tensor<?x4xbf16>) {
  %n = "stablehlo.get_dimension_size"(%x) <{dimension = 0 : i64}> : (tensor<?x4xbf16>) -> tensor<i32>
  %one = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
  %ok = "stablehlo.compare"(%n, %one) <{comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
  "stablehlo.custom_call"(%ok) <{call_target_name = "shape_assertion"}> : (tensor<i1>) -> ()
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (tensor<?x4xbf16>, !w, !sizes) -> tensor<?x4xbf16>
  // expected-remark @below {{stablehlo.tan stays}}
  %a = "stablehlo.tan"(%h) : (tensor<?x4xbf16>) -> tensor<?x4xbf16>
  return %a : tensor<?x4xbf16>
}

// expected-remark @below {{@branches is not one block that ends in func.return}}
func.func @branches(%x: !x, %w: !w, %s: !sizes) -> !x {
  %h = "chlo.ragged_dot"(%x, %w, %s) <{ragged_dot_dimension_numbers = #forward}> : (!x, !w, !sizes) -> !x
  "other.branch"()[^exit] : () -> ()
^exit:
  return %h : !x
}

// -----

// expected-remark @below {{the module has no ragged dot; JAX emits one only when it lowers or exports for cuda or tpu}}
module {
  func.func @dense(%x: tensor<4xf32>) -> tensor<4xf32> {
    %y = "stablehlo.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}

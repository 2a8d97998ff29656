// RUN: moe-opt %s --canonicalize | FileCheck %s

!each = tensor<?x8xf32>
!pair = tensor<?x16xf32>
!row = tensor<?xf32>
!weight = tensor<4x8x8xf32>
!groups = !moe.groups<4>

// Dropping the pair result frees the pair input, and then the layout.
// CHECK-LABEL: @unused_ports
// CHECK-NEXT: %[[R:.*]]:2 = moe.activation (%arg1, row %arg2) by %arg3 : !moe.groups<4> {note} :
// CHECK-SAME:   -> (tensor<?x8xf32>, row tensor<?xf32>) {
// CHECK-NEXT: ^bb0(%in: f32, %row: f32):
// CHECK-NEXT:   moe.yield %row, %in :
// CHECK:      return %[[R]]#1, %[[R]]#0
func.func @unused_ports(%h: !pair, %x: !each, %s: !row, %g: !groups) -> (!row, !each) {
  %r:3 = moe.activation (pair %h, %x, row %s) by %g : !groups interleave 2 {note}
      : (!pair, !each, !row) -> (!each, pair !pair, row !row) {
  ^bb0(%gate: f32, %up: f32, %in: f32, %row: f32):
    %t = math.tanh %gate : f32
    moe.yield %row, %t, %up, %in : f32, f32, f32, f32
  }
  return %r#2, %r#0 : !row, !each
}

// CHECK-LABEL: @half_used_pair_stays
// CHECK-NEXT: moe.activation (pair %arg0) interleave 2 :
func.func @half_used_pair_stays(%h: !pair) -> !each {
  %a = moe.activation (pair %h) interleave 2 : (!pair) -> !each {
  ^bb0(%gate: f32, %up: f32):
    moe.yield %up : f32
  }
  return %a : !each
}

// CHECK-LABEL: @one_input_keeps_the_grid
// CHECK-NEXT: moe.activation (row %arg2, %arg0) :
func.func @one_input_keeps_the_grid(%x: !each, %y: !each, %s: !row) -> !each {
  %a = moe.activation (row %s, %x, %y) : (!row, !each, !each) -> !each {
  ^bb0(%row: f32, %first: f32, %second: f32):
    moe.yield %row : f32
  }
  return %a : !each
}

// CHECK-LABEL: @repeated_input
// CHECK-NEXT: moe.activation (%arg0) :
// CHECK:        arith.mulf %{{.*}}, %in :
func.func @repeated_input(%x: !each) -> !each {
  %a = moe.activation reglu(%x, %x) : (!each, !each) -> !each
  return %a : !each
}

// CHECK-LABEL: @one_tensor_in_two_roles
// CHECK-NEXT: moe.activation (%arg0, group %arg0)
func.func @one_tensor_in_two_roles(%x: tensor<4x8xf32>, %g: !groups) -> tensor<4x8xf32> {
  %a = moe.activation (%x, group %x) by %g : !groups
      : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%in: f32, %group: f32):
    %sum = arith.addf %in, %group : f32
    moe.yield %sum : f32
  }
  return %a : tensor<4x8xf32>
}

// CHECK-LABEL: @full_interleave
// CHECK-NEXT: moe.activation (pair %arg0) :
func.func @full_interleave(%h: !pair) -> !each {
  %a = moe.activation swiglu(pair %h) interleave 8 : (!pair) -> !each
  return %a : !each
}

// CHECK-LABEL: @rounding_stays
// CHECK:      arith.truncf
// CHECK-NEXT: arith.extf
func.func @rounding_stays(%x: !each) -> !each {
  %a = moe.activation (%x) : (!each) -> !each {
  ^bb0(%in: f32):
    %narrow = arith.truncf %in : f32 to bf16
    %wide = arith.extf %narrow : bf16 to f32
    moe.yield %wide : f32
  }
  return %a : !each
}

// CHECK-LABEL: @adopts_groups
// CHECK: moe.activation (%arg0) by %arg2 :
// CHECK: moe.activation (%0) by %arg2 :
func.func @adopts_groups(%x: !each, %w: !weight, %g: !groups) -> !each {
  %a = moe.activation relu(%x) : (!each) -> !each
  %b = moe.activation silu(%a) : (!each) -> !each
  %y = moe.grouped_linear %b, %w by %g : !each, !weight -> !each
  return %y : !each
}

// CHECK-LABEL: @caller_sees_dead_rows
// CHECK-NEXT: moe.activation (%arg0) :
func.func @caller_sees_dead_rows(%x: !each, %w: !weight, %g: !groups) -> (!each, !each) {
  %a = moe.activation relu(%x) : (!each) -> !each
  %y = moe.grouped_linear %a, %w by %g : !each, !weight -> !each
  return %a, %y : !each, !each
}

// CHECK-LABEL: @users_disagree
// CHECK-NEXT: moe.activation (%arg0) :
func.func @users_disagree(%x: !each, %w: !weight, %g: !groups, %h: !groups) -> (!each, !each) {
  %a = moe.activation relu(%x) : (!each) -> !each
  %y = moe.grouped_linear %a, %w by %g : !each, !weight -> !each
  %z = moe.grouped_linear %a, %w by %h : !each, !weight -> !each
  return %y, %z : !each, !each
}

// CHECK-LABEL: @groups_come_later
// CHECK-NEXT: moe.activation (%arg0) :
func.func @groups_come_later(%x: !each, %w: !weight, %sizes: tensor<4xi64>) -> !each {
  %a = moe.activation relu(%x) : (!each) -> !each
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %y = moe.grouped_linear %a, %w by %g : !each, !weight -> !each
  return %y : !each
}

// The rows of a bias are experts, not tokens.
// CHECK-LABEL: @used_as_bias
// CHECK-NEXT: moe.activation (%arg2) :
func.func @used_as_bias(%x: !each, %w: !weight, %b: tensor<4x8xf32>, %g: !groups) -> !each {
  %a = moe.activation relu(%b) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %y = moe.grouped_linear %x, %w by %g bias %a : !each, !weight -> !each
  return %y : !each
}

// CHECK-LABEL: @fused_results
// CHECK-NEXT: %[[R:.*]] = moe.fused "hopper" -> tensor<?x8xf32> {
// CHECK-NEXT:   %[[H:.*]] = moe.grouped_linear
// CHECK-NEXT:   moe.yield %[[H]] :
// CHECK:      return %[[R]], %[[R]], %arg0
func.func @fused_results(%x: !each, %w: !weight, %g: !groups) -> (!each, !each, !each) {
  %r:4 = moe.fused "hopper" -> !each, !each, !each, !each {
    %h = moe.grouped_linear %x, %w by %g : !each, !weight -> !each
    %unused = moe.activation relu(%h) : (!each) -> !each
    moe.yield %unused, %h, %h, %x : !each, !each, !each, !each
  }
  return %r#1, %r#2, %r#3 : !each, !each, !each
}

// CHECK-LABEL: @empty_fused
// CHECK-NEXT: return %arg0
func.func @empty_fused(%x: !each) -> !each {
  %r = moe.fused "hopper" -> !each {
    moe.yield %x : !each
  }
  return %r : !each
}

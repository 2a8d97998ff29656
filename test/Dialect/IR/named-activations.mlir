// RUN: moe-opt %s --canonicalize | FileCheck %s

!each = tensor<?x8xbf16>
!pair = tensor<?x16xbf16>

// CHECK-LABEL: @swiglu
// CHECK:      ^bb0(%gate: f32, %up: f32, %row: f32):
// CHECK-NEXT: %[[ONE:.*]] = arith.constant 1.000000e+00
// CHECK-NEXT: %[[NEG:.*]] = arith.negf %gate
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[NEG]]
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[EXP]], %[[ONE]]
// CHECK-NEXT: %[[F:.*]] = arith.divf %gate, %[[SUM]]
// CHECK-NEXT: %[[GATED:.*]] = arith.mulf %[[F]], %up
// CHECK-NEXT: %[[SCALED:.*]] = arith.mulf %[[GATED]], %row
// CHECK-NEXT: moe.yield %[[SCALED]]
func.func @swiglu(%h: !pair, %s: tensor<?xf32>) -> !each {
  %a = moe.activation swiglu(pair %h, row %s) : (!pair, tensor<?xf32>) -> !each
  return %a : !each
}

// Ordered, strict comparisons let NaN through, and the gradient at the edges.
// CHECK-LABEL: @clamped_swiglu
// CHECK-DAG:  %[[HIGH:.*]] = arith.constant 7.000000e+00
// CHECK-DAG:  %[[LOW:.*]] = arith.constant -7.000000e+00
// CHECK:      %[[OVER:.*]] = arith.cmpf ogt, %gate, %[[HIGH]]
// CHECK-NEXT: %[[C:.*]] = arith.select %[[OVER]], %[[HIGH]], %gate
// CHECK-NEXT: arith.negf %[[C]]
// CHECK:      %[[F:.*]] = arith.divf %[[C]],
// CHECK-NEXT: %[[UP_OVER:.*]] = arith.cmpf ogt, %up, %[[HIGH]]
// CHECK-NEXT: %[[U:.*]] = arith.select %[[UP_OVER]], %[[HIGH]], %up
// CHECK-NEXT: %[[UNDER:.*]] = arith.cmpf olt, %[[U]], %[[LOW]]
// CHECK-NEXT: %[[G:.*]] = arith.select %[[UNDER]], %[[LOW]], %[[U]]
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %[[F]], %[[G]]
// CHECK-NEXT: moe.yield %[[Y]]
func.func @clamped_swiglu(%h: !pair) -> !each {
  %a = moe.activation clamped_swiglu(pair %h) : (!pair) -> !each
  return %a : !each
}

// CHECK-LABEL: @clamped_qgeglu_defaults
// CHECK-DAG:  %[[HIGH:.*]] = arith.constant 7.000000e+00
// CHECK-DAG:  %[[ALPHA:.*]] = arith.constant 1.702000e+00
// CHECK-DAG:  %[[ONE:.*]] = arith.constant 1.000000e+00
// CHECK:      %[[C:.*]] = arith.select %{{.*}}, %[[HIGH]], %gate
// CHECK-NEXT: %[[Z:.*]] = arith.mulf %[[C]], %[[ALPHA]]
// CHECK-NEXT: arith.negf %[[Z]]
// CHECK:      %[[F:.*]] = arith.divf %[[C]],
// CHECK:      %[[G:.*]] = arith.addf %{{.*}}, %[[ONE]]
// CHECK-NEXT: arith.mulf %[[F]], %[[G]]
func.func @clamped_qgeglu_defaults(%h: !pair) -> !each {
  %a = moe.activation clamped_qgeglu(pair %h) : (!pair) -> !each
  return %a : !each
}

// Parameters come in any order, as integers or floats.
// CHECK-LABEL: @clamped_qgeglu_parameters
// CHECK-DAG:  %[[HIGH:.*]] = arith.constant 3.000000e+00
// CHECK-DAG:  %[[LOW:.*]] = arith.constant -3.000000e+00
// CHECK-DAG:  %[[ALPHA:.*]] = arith.constant 2.500000e+00
// CHECK-DAG:  %[[OFFSET:.*]] = arith.constant -2.000000e+00
// CHECK:      %[[C:.*]] = arith.select %{{.*}}, %[[HIGH]], %gate
// CHECK-NEXT: arith.mulf %[[C]], %[[ALPHA]]
// CHECK:      %[[U:.*]] = arith.select %{{.*}}, %[[LOW]],
// CHECK-NEXT: arith.addf %[[U]], %[[OFFSET]]
func.func @clamped_qgeglu_parameters(%h: !pair) -> !each {
  %a = moe.activation clamped_qgeglu<offset = -2, alpha = 2.5, limit = 3>(pair %h) : (!pair) -> !each
  return %a : !each
}

// CHECK-LABEL: @situglu
// CHECK-DAG:  %[[B1:.*]] = arith.constant 4.000000e+00
// CHECK-DAG:  %[[B2:.*]] = arith.constant 2.500000e+01
// CHECK:      %[[A:.*]] = arith.divf %gate, %[[B1]]
// CHECK-NEXT: %[[T:.*]] = math.tanh %[[A]]
// CHECK-NEXT: %[[BT:.*]] = arith.mulf %[[T]], %[[B1]]
// CHECK-NEXT: arith.negf %gate
// CHECK:      %[[F:.*]] = arith.divf %[[BT]],
// CHECK-NEXT: %[[U:.*]] = arith.divf %up, %[[B2]]
// CHECK-NEXT: %[[V:.*]] = math.tanh %[[U]]
// CHECK-NEXT: %[[G:.*]] = arith.mulf %[[V]], %[[B2]]
// CHECK-NEXT: arith.mulf %[[F]], %[[G]]
func.func @situglu(%h: !pair) -> !each {
  %a = moe.activation situglu(pair %h) : (!pair) -> !each
  return %a : !each
}

// CHECK-LABEL: @geglu
// CHECK:      math.tanh
// CHECK:      %[[F:.*]] = arith.mulf %gate,
// CHECK-NEXT: arith.mulf %[[F]], %up
func.func @geglu(%h: !pair) -> !each {
  %a = moe.activation geglu(pair %h) : (!pair) -> !each
  return %a : !each
}

// The first `each` input is the gate, wherever the scale stands.
// CHECK-LABEL: @reglu_of_two_tensors
// CHECK:      ^bb0(%row: f32, %in: f32, %[[UP:.*]]: f32):
// CHECK:      %[[F:.*]] = arith.select %{{.*}}, %{{.*}}, %in :
// CHECK-NEXT: %[[GATED:.*]] = arith.mulf %[[F]], %[[UP]]
// CHECK-NEXT: arith.mulf %[[GATED]], %row
func.func @reglu_of_two_tensors(%gate: !each, %up: !each, %s: tensor<?xf32>) -> !each {
  %a = moe.activation reglu(row %s, %gate, %up) : (tensor<?xf32>, !each, !each) -> !each
  return %a : !each
}

// CHECK-LABEL: @srelu
// CHECK:      %[[R:.*]] = arith.select
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %[[R]], %[[R]]
// CHECK-NEXT: moe.yield %[[Y]]
func.func @srelu(%h: !each) -> !each {
  %a = moe.activation srelu(%h) : (!each) -> !each
  return %a : !each
}

// CHECK-LABEL: @tanh_srelu
// CHECK:      %[[TAU:.*]] = arith.constant 1.600000e+01
// CHECK:      %[[R:.*]] = arith.select
// CHECK-NEXT: %[[Z:.*]] = arith.divf %[[R]], %[[TAU]]
// CHECK-NEXT: %[[T:.*]] = math.tanh %[[Z]]
// CHECK-NEXT: %[[S:.*]] = arith.mulf %[[T]], %[[TAU]]
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %[[S]], %[[S]]
// CHECK-NEXT: moe.yield %[[Y]]
func.func @tanh_srelu(%h: !each) -> !each {
  %a = moe.activation tanh_srelu<clamp_scale = 16>(%h) : (!each) -> !each
  return %a : !each
}

// At 0 the constant is chosen, so the derivative there is 0. NaN passes.
// CHECK-LABEL: @relu
// CHECK:      %[[ZERO:.*]] = arith.constant 0.000000e+00
// CHECK-NEXT: %[[OFF:.*]] = arith.cmpf ole, %in, %[[ZERO]]
// CHECK-NEXT: %[[Y:.*]] = arith.select %[[OFF]], %[[ZERO]], %in
// CHECK-NEXT: moe.yield %[[Y]]
func.func @relu(%h: !each) -> !each {
  %a = moe.activation relu(%h) : (!each) -> !each
  return %a : !each
}

// CHECK-LABEL: @gelu
// CHECK-DAG:  %[[CUBIC:.*]] = arith.constant 0.03567741
// CHECK-DAG:  %[[K:.*]] = arith.constant 0.7978845
// CHECK-DAG:  %[[HALF:.*]] = arith.constant 5.000000e-01
// CHECK:      %[[SQUARE:.*]] = arith.mulf %in, %in
// CHECK-NEXT: %[[P:.*]] = arith.mulf %[[SQUARE]], %[[CUBIC]]
// CHECK-NEXT: %[[Q:.*]] = arith.addf %[[P]], %[[K]]
// CHECK-NEXT: %[[Z:.*]] = arith.mulf %in, %[[Q]]
// CHECK-NEXT: %[[T:.*]] = math.tanh %[[Z]]
// CHECK-NEXT: %[[H:.*]] = arith.mulf %[[T]], %[[HALF]]
// CHECK-NEXT: %[[CDF:.*]] = arith.addf %[[H]], %[[HALF]]
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %in, %[[CDF]]
// CHECK-NEXT: moe.yield %[[Y]]
func.func @gelu(%h: !each) -> !each {
  %a = moe.activation gelu(%h) : (!each) -> !each
  return %a : !each
}

// CHECK-LABEL: @silu
// CHECK:      math.exp
// CHECK:      %[[Y:.*]] = arith.divf %in,
// CHECK-NEXT: moe.yield %[[Y]]
func.func @silu(%h: !each) -> !each {
  %a = moe.activation silu(%h) : (!each) -> !each
  return %a : !each
}

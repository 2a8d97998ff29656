// A derivative runs in a GEMM's epilogue, where every op counts.
//
// RUN: moe-opt %s --moe-differentiate=keep-primal=false | FileCheck %s

!x = tensor<?x8xf32>

// CHECK-LABEL: func @swiglu_backward(
// CHECK:      ^bb0([[DY:%.*]]: f32, [[A:%.*]]: f32, [[U:%.*]]: f32):
// CHECK-NEXT:   [[ONE:%.*]] = arith.constant 1.0
// CHECK-NEXT:   arith.negf [[A]]
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   [[D:%.*]] = arith.addf
// CHECK-NEXT:   [[S:%.*]] = arith.divf [[ONE]], [[D]]
// CHECK-NEXT:   [[F:%.*]] = arith.divf [[A]], [[D]]
// CHECK-NEXT:   [[T:%.*]] = arith.subf [[ONE]], [[S]]
// CHECK-NEXT:   [[SLOPE:%.*]] = math.fma [[F]], [[T]], [[S]]
// CHECK-NEXT:   [[DF:%.*]] = arith.mulf [[DY]], [[U]]
// CHECK-NEXT:   [[DA:%.*]] = arith.mulf [[DF]], [[SLOPE]]
// CHECK-NEXT:   [[DU:%.*]] = arith.mulf [[DY]], [[F]]
// CHECK-NEXT:   moe.yield [[DA]], [[DU]]
func.func @swiglu(%a: !x, %u: !x) -> !x {
  %y = moe.activation swiglu(%a, %u) : (!x, !x) -> !x
  return %y : !x
}

// The two constants cancel, and tanh is not called again.
// CHECK-LABEL: func @soft_clamp_backward(
// CHECK:      ^bb0([[DY:%.*]]: f32, %{{.*}}: f32):
// CHECK:        [[T:%.*]] = math.tanh
// CHECK-NEXT:   [[N:%.*]] = arith.negf [[T]]
// CHECK-NEXT:   [[ONE:%.*]] = arith.constant 1.0
// CHECK-NEXT:   [[SLOPE:%.*]] = math.fma [[N]], [[T]], [[ONE]]
// CHECK-NEXT:   [[DX:%.*]] = arith.mulf [[DY]], [[SLOPE]]
// CHECK-NEXT:   moe.yield [[DX]]
func.func @soft_clamp(%x: !x) -> !x {
  %y = moe.activation (%x) : (!x) -> !x {
  ^bb0(%v: f32):
    %bound = arith.constant 25.0 : f32
    %0 = arith.divf %v, %bound : f32
    %1 = math.tanh %0 : f32
    %2 = arith.mulf %1, %bound : f32
    moe.yield %2 : f32
  }
  return %y : !x
}

// Neither the frozen input's function nor the test for NaN keeps it alive.
// CHECK-LABEL: func @residual_backward(
// CHECK-NOT:  "arg1"
// CHECK-NOT:  math.sin
// CHECK:      arith.cmpf uno
// CHECK-NOT:  math.sin
// CHECK:      return
func.func @residual(%x: !x, %z: !x {moe.frozen}) -> !x {
  %y = moe.activation (%x, %z) : (!x, !x) -> !x {
  ^bb0(%v: f32, %other: f32):
    %zero = arith.constant 0.0 : f32
    %0 = arith.maximumf %v, %zero : f32
    %1 = math.sin %other : f32
    %2 = arith.addf %0, %1 : f32
    moe.yield %2 : f32
  }
  return %y : !x
}

// CHECK-LABEL: func @scale_backward(
// CHECK-NOT:  "arg1"}
// CHECK-NOT:  arith.divf
// CHECK:      return
func.func @scale(%x: !x {moe.frozen}, %s: tensor<?xf32>) -> !x {
  %y = moe.activation srelu(%x, row %s) : (!x, tensor<?xf32>) -> !x
  return %y : !x
}

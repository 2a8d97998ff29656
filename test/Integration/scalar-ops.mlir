// Every op that a region may hold, at the tolerance of f32.
//
// RUN: moe-run %s --device=cpu --verify | FileCheck %s --implicit-check-not=non-finite

!m = tensor<?x40xf32>

// CHECK-LABEL: @arithmetic
// CHECK: tolerance 1e-05
// CHECK: verified
func.func @arithmetic(%x: !m, %y: !m) -> (!m, !m, !m, !m) {
  %r:4 = moe.activation (%x, %y) : (!m, !m) -> (!m, !m, !m, !m) {
  ^bb0(%a: f32, %b: f32):
    %three = arith.constant 3.0 : f32
    %size = math.absf %b : f32
    %divisor = arith.addf %size, %three : f32
    %quotient = arith.divf %a, %divisor : f32
    %0 = math.copysign %quotient, %b : f32

    %max = arith.maximumf %a, %b : f32
    %min = arith.minimumf %a, %b : f32
    %1 = math.fma %max, %three, %min : f32

    %maxnum = arith.maxnumf %a, %b : f32
    %minnum = arith.minnumf %a, %b : f32
    %2 = arith.subf %maxnum, %minnum : f32

    %floor = math.floor %a : f32
    %ceil = math.ceil %b : f32
    %trunc = math.trunc %a : f32
    %round = math.roundeven %b : f32
    %first = math.fma %floor, %three, %ceil : f32
    %second = math.fma %first, %three, %trunc : f32
    %3 = math.fma %second, %three, %round : f32
    moe.yield %0, %1, %2, %3 : f32, f32, f32, f32
  }
  return %r#0, %r#1, %r#2, %r#3 : !m, !m, !m, !m
}

// CHECK-LABEL: @logic
// CHECK: verified
func.func @logic(%x: !m, %y: !m) -> (!m, !m) {
  %r:2 = moe.activation (%x, %y) : (!m, !m) -> (!m, !m) {
  ^bb0(%a: f32, %b: f32):
    %zero = arith.constant 0.0 : f32
    %p = arith.cmpf ogt, %a, %zero : f32
    %q = arith.cmpf ule, %b, %zero : f32
    %less = arith.cmpf olt, %a, %b : f32
    %and = arith.andi %p, %q : i1
    %or = arith.ori %p, %q : i1
    %xor = arith.xori %and, %less : i1
    %below = arith.cmpi ult, %less, %or : i1
    %0 = arith.select %xor, %a, %b : f32
    %1 = arith.uitofp %below : i1 to f32
    moe.yield %0, %1 : f32, f32
  }
  return %r#0, %r#1 : !m, !m
}

// CHECK-LABEL: @of_any_value
// CHECK: verified
func.func @of_any_value(%x: !m) -> (!m, !m, !m, !m, !m, !m, !m) {
  %r:7 = moe.activation (%x) : (!m) -> (!m, !m, !m, !m, !m, !m, !m) {
  ^bb0(%a: f32):
    %0 = math.exp %a : f32
    %1 = math.exp2 %a : f32
    %2 = math.expm1 %a : f32
    %3 = math.tanh %a : f32
    %4 = math.erf %a : f32
    %5 = math.sin %a : f32
    %6 = math.cos %a : f32
    moe.yield %0, %1, %2, %3, %4, %5, %6 : f32, f32, f32, f32, f32, f32, f32
  }
  return %r#0, %r#1, %r#2, %r#3, %r#4, %r#5, %r#6 : !m, !m, !m, !m, !m, !m, !m
}

// CHECK-LABEL: @of_positive_values
// CHECK: verified
func.func @of_positive_values(%x: !m) -> (!m, !m, !m, !m, !m, !m) {
  %r:6 = moe.activation (%x) : (!m) -> (!m, !m, !m, !m, !m, !m) {
  ^bb0(%a: f32):
    %quarter = arith.constant 0.25 : f32
    %p = math.fma %a, %a, %quarter : f32
    %0 = math.log %p : f32
    %1 = math.log2 %p : f32
    %2 = math.log1p %p : f32
    %3 = math.sqrt %p : f32
    %4 = math.rsqrt %p : f32
    %5 = math.powf %p, %a : f32
    moe.yield %0, %1, %2, %3, %4, %5 : f32, f32, f32, f32, f32, f32
  }
  return %r#0, %r#1, %r#2, %r#3, %r#4, %r#5 : !m, !m, !m, !m, !m, !m
}

// The results are the rounding errors, which are zero if a truncf is dropped.
// CHECK-LABEL: @roundings
// CHECK-COUNT-2: ok: error 0.0e+00
func.func @roundings(%x: !m) -> (!m, !m) {
  %r:2 = moe.activation (%x) : (!m) -> (!m, !m) {
  ^bb0(%a: f32):
    %bf16 = arith.truncf %a : f32 to bf16
    %f16 = arith.truncf %a : f32 to f16
    %coarse = arith.extf %bf16 : bf16 to f32
    %fine = arith.extf %f16 : f16 to f32
    %0 = arith.subf %a, %coarse : f32
    %1 = arith.subf %a, %fine : f32
    moe.yield %0, %1 : f32, f32
  }
  return %r#0, %r#1 : !m, !m
}

// RUN: moe-opt %s --moe-emit-kernels | moe-opt | FileCheck %s

// CHECK-LABEL: kernel @arith
// CHECK-NEXT:    "const float v0 = in[0] + in[1];",
// CHECK-NEXT:    "const float v1 = v0 - in[1];",
// CHECK-NEXT:    "const float v2 = v1 * in[1];",
// CHECK-NEXT:    "const float v3 = Math::div(v2, in[1]);",
// CHECK-NEXT:    "const float v4 = -v3;",
// CHECK-NEXT:    "const float v5 = maximum(v4, in[1]);",
// CHECK-NEXT:    "const float v6 = minimum(v5, in[1]);",
// CHECK-NEXT:    "const float v7 = fmaxf(v6, in[1]);",
// CHECK-NEXT:    "const float v8 = fminf(v7, in[1]);",
// CHECK-NEXT:    "const bool v9 = v8 < in[1];",
// CHECK-NEXT:    "const float v10 = v9 ? v8 : in[0];",
// CHECK-NEXT:    "out[0] = v10;"
// CHECK-NEXT:  ]
moe_launch.kernel @arith "kind=activation inputs=pair:bf16 results=each:bf16" {
^bb0(%x: f32, %y: f32):
  %0 = arith.addf %x, %y : f32
  %1 = arith.subf %0, %y : f32
  %2 = arith.mulf %1, %y : f32
  %3 = arith.divf %2, %y : f32
  %4 = arith.negf %3 : f32
  %5 = arith.maximumf %4, %y : f32
  %6 = arith.minimumf %5, %y : f32
  %7 = arith.maxnumf %6, %y : f32
  %8 = arith.minnumf %7, %y : f32
  %9 = arith.cmpf olt, %8, %y : f32
  %10 = arith.select %9, %8, %x : f32
  moe_launch.yield %10
}

// CHECK-LABEL: kernel @math
// CHECK-NEXT:    v0 = fabsf(in[0]);
// CHECK-NEXT:    v1 = copysignf(v0, in[1]);
// CHECK-NEXT:    v2 = fmaf(v1, in[0], in[1]);
// CHECK-NEXT:    v3 = floorf(v2);
// CHECK-NEXT:    v4 = ceilf(v3);
// CHECK-NEXT:    v5 = truncf(v4);
// CHECK-NEXT:    v6 = rintf(v5);
// CHECK-NEXT:    v7 = Math::exp(v6);
// CHECK-NEXT:    v8 = Math::exp2(v7);
// CHECK-NEXT:    v9 = Math::expm1(v8);
// CHECK-NEXT:    v10 = Math::log(v9);
// CHECK-NEXT:    v11 = Math::log2(v10);
// CHECK-NEXT:    v12 = Math::log1p(v11);
// CHECK-NEXT:    v13 = Math::sqrt(v12);
// CHECK-NEXT:    v14 = Math::rsqrt(v13);
// CHECK-NEXT:    v15 = Math::pow(v14, in[1]);
// CHECK-NEXT:    v16 = Math::tanh(v15);
// CHECK-NEXT:    v17 = Math::erf(v16);
// CHECK-NEXT:    v18 = Math::sin(v17);
// CHECK-NEXT:    v19 = Math::cos(v18);
moe_launch.kernel @math "kind=activation inputs=pair:bf16 results=each:bf16" {
^bb0(%x: f32, %y: f32):
  %0 = math.absf %x : f32
  %1 = math.copysign %0, %y : f32
  %2 = math.fma %1, %x, %y : f32
  %3 = math.floor %2 : f32
  %4 = math.ceil %3 : f32
  %5 = math.trunc %4 : f32
  %6 = math.roundeven %5 : f32
  %7 = math.exp %6 : f32
  %8 = math.exp2 %7 : f32
  %9 = math.expm1 %8 : f32
  %10 = math.log %9 : f32
  %11 = math.log2 %10 : f32
  %12 = math.log1p %11 : f32
  %13 = math.sqrt %12 : f32
  %14 = math.rsqrt %13 : f32
  %15 = math.powf %14, %y : f32
  %16 = math.tanh %15 : f32
  %17 = math.erf %16 : f32
  %18 = math.sin %17 : f32
  %19 = math.cos %18 : f32
  moe_launch.yield %19
}

// CHECK-LABEL: kernel @constants
// CHECK-NEXT:    "const float v0 = fromBits(0x3fd9db23u); // 1.702",
// CHECK-NEXT:    "const float v1 = fromBits(0xff800000u); // -Inf",
// CHECK-NEXT:    "const float v2 = fromBits(0x80000000u); // -0",
// CHECK-NEXT:    "const float v3 = fromBits(0x3dcd0000u); // 0.1000977",
moe_launch.kernel @constants "kind=activation inputs=each:bf16 results=pair:f32,pair:f32" {
^bb0(%x: f32):
  %0 = arith.constant 1.702 : f32
  %1 = arith.constant 0xFF800000 : f32
  %2 = arith.constant -0.0 : f32
  %3 = arith.constant 0.1 : bf16
  %4 = arith.extf %3 : bf16 to f32
  moe_launch.yield %0, %1, %2, %4
}

// CHECK-LABEL: kernel @roundings
// CHECK-NEXT:    v0 = roundTo<BF16>(in[0]);
// CHECK-NEXT:    v1 = v0;
// CHECK-NEXT:    v2 = roundTo<F16>(v1);
moe_launch.kernel @roundings "kind=activation inputs=each:f32 results=each:f32" {
^bb0(%x: f32):
  %0 = arith.truncf %x : f32 to bf16
  %1 = arith.extf %0 : bf16 to f32
  %2 = arith.truncf %1 : f32 to f16
  %3 = arith.extf %2 : f16 to f32
  moe_launch.yield %3
}

// The exponentials are gone, and so is the unused tanh.
// CHECK-LABEL: kernel @logistic
// CHECK-NEXT:    "const float v0 = Math::logistic(in[0]);",
// CHECK-NEXT:    "const float v1 = in[0] * Math::logistic(-in[1]);",
// CHECK-NEXT:    "out[0] = v0;",
// CHECK-NEXT:    "out[1] = v1;"
moe_launch.kernel @logistic "kind=activation inputs=pair:bf16 results=pair:bf16" {
^bb0(%x: f32, %y: f32):
  %one = arith.constant 1.0 : f32
  %unused = math.tanh %x : f32
  %0 = arith.negf %x : f32
  %1 = math.exp %0 : f32
  %2 = arith.addf %one, %1 : f32
  %3 = arith.divf %one, %2 : f32
  %4 = math.exp %y : f32
  %5 = arith.addf %4, %one : f32
  %6 = arith.divf %x, %5 : f32
  moe_launch.yield %3, %6
}

// Kernels merge if both their specs and their text are equal.
// CHECK-LABEL: kernel @first
// CHECK-NOT:   kernel @same
// CHECK:       kernel @other_constant
// CHECK:       kernel @other_spec
// CHECK:       func @merged
// CHECK-NEXT:    call @first
// CHECK-NEXT:    call @other_constant
// CHECK-NEXT:    call @other_spec
moe_launch.kernel @first "kind=activation width=8 inputs=each:f32 results=each:f32" {
^bb0(%x: f32):
  %c = arith.constant 1.0 : f32
  moe_launch.yield %c
}
moe_launch.kernel @same "kind=activation width=8 inputs=each:f32 results=each:f32" {
^bb0(%x: f32):
  %c = arith.constant 1.0 : f32 loc("text */ of the user's")
  moe_launch.yield %c
}
moe_launch.kernel @other_constant "kind=activation width=8 inputs=each:f32 results=each:f32" {
^bb0(%x: f32):
  %c = arith.constant 0x3F800001 : f32
  moe_launch.yield %c
}
moe_launch.kernel @other_spec "kind=activation arch=sm_90a width=8 inputs=each:f32 results=each:f32" {
^bb0(%x: f32):
  %c = arith.constant 1.0 : f32
  moe_launch.yield %c
}
func.func @merged(%x: tensor<?x8xf32>, %n: index) {
  %0 = moe_launch.call @same rows %n (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %1 = moe_launch.call @other_constant rows %n (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %2 = moe_launch.call @other_spec rows %n (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

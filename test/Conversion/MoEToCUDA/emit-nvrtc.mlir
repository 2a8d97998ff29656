// NVRTC accepts the text of every op that a region may hold, in an epilogue and
// in a standalone kernel, with either kind of math.

// RUN: moe-run %s --precompile=sm_90a --strict | FileCheck %s --check-prefix=FUSED
// RUN: moe-run %s --precompile=sm_90a --fuse=false --precise-math | FileCheck %s --check-prefix=ALONE

// FUSED: linear_activation: {{compiled|cached}}
// ALONE: {{^}}activation: {{compiled|cached}}

!x = tensor<?x64xbf16>
!w = tensor<4x64x64xbf16>

func.func @every_op(%in: !x, %other: !x, %w: !w, %sizes: tensor<4xi64>) -> !x {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %in, %w by %g : !x, !w -> !x
  %a = moe.activation (%h, %other) by %g : !moe.groups<4> : (!x, !x) -> !x {
  ^bb0(%x: f32, %y: f32):
    %one = arith.constant 1.0 : f32
    %0 = arith.subf %x, %y : f32
    %1 = arith.divf %0, %y : f32
    %2 = arith.maximumf %1, %y : f32
    %3 = arith.minimumf %2, %x : f32
    %4 = arith.maxnumf %3, %y : f32
    %5 = arith.minnumf %4, %x : f32
    %6 = math.absf %5 : f32
    %7 = math.copysign %6, %y : f32
    %8 = math.floor %7 : f32
    %9 = math.fma %8, %x, %y : f32
    %10 = math.ceil %9 : f32
    %11 = arith.mulf %10, %x : f32
    %12 = math.trunc %11 : f32
    %13 = math.exp2 %12 : f32
    %14 = math.roundeven %13 : f32
    %15 = math.expm1 %14 : f32
    %16 = math.log %15 : f32
    %17 = math.log2 %16 : f32
    %18 = math.log1p %17 : f32
    %19 = math.sqrt %18 : f32
    %20 = math.rsqrt %19 : f32
    %21 = math.powf %20, %y : f32
    %22 = math.tanh %21 : f32
    %23 = math.erf %22 : f32
    %24 = math.sin %23 : f32
    %25 = math.cos %24 : f32
    %26 = math.exp %25 : f32
    %27 = arith.truncf %26 : f32 to bf16
    %28 = arith.extf %27 : bf16 to f32
    %29 = arith.negf %28 : f32
    %30 = arith.truncf %29 : f32 to f16
    %31 = arith.extf %30 : f16 to f32
    %32 = math.exp %31 : f32
    %33 = arith.addf %32, %one : f32
    %34 = arith.divf %x, %33 : f32

    %p = arith.cmpf ult, %x, %y : f32
    %q = arith.cmpf oge, %x, %34 : f32
    %r = arith.cmpf one, %y, %34 : f32
    %and = arith.andi %p, %q : i1
    %or = arith.ori %and, %r : i1
    %xor = arith.xori %or, %p : i1
    %less = arith.cmpi ult, %xor, %q : i1
    %step = arith.uitofp %less : i1 to f32
    %out = arith.select %r, %step, %34 : f32
    moe.yield %out : f32
  }
  return %a : !x
}

//===- Math.cuh - The functions that a region may call ----------*- C++ -*-===//
//
// A generated region calls Math::f, and its spec makes Math one of the two
// policies below.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_MATH_CUH
#define MOEFUSE_KERNELS_MATH_CUH

#include "Types.cuh"

namespace moefuse::device {

__forceinline__ float fromBits(u32 bits) { return __uint_as_float(bits); }

/// Unlike fmaxf and fminf, these keep a NaN.
__forceinline__ float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__forceinline__ float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

struct PreciseMath {
  static constexpr bool kIsPrecise = true;

  static float div(float a, float b) { return a / b; }
  static float exp(float x) { return expf(x); }
  static float exp2(float x) { return exp2f(x); }
  static float expm1(float x) { return expm1f(x); }
  static float log(float x) { return logf(x); }
  static float log2(float x) { return log2f(x); }
  static float log1p(float x) { return log1pf(x); }
  static float sqrt(float x) { return sqrtf(x); }
  static float rsqrt(float x) { return 1 / sqrtf(x); }
  static float tanh(float x) { return tanhf(x); }
  static float erf(float x) { return erff(x); }
  static float sin(float x) { return sinf(x); }
  static float cos(float x) { return cosf(x); }
  static float pow(float x, float y) { return powf(x, y); }
  static float logistic(float x) { return 1 / (1 + expf(-x)); }
};

/// The special function unit's approximations, for results of 16 bits. Each
/// keeps a small relative error where its value nears zero, except at the
/// nonzero roots of log, sin and cos. Subnormal values count as zero.
struct FastMath {
  static constexpr bool kIsPrecise = false;

#define MOEFUSE_APPROXIMATE(name, instruction)                                 \
  static float name(float x) {                                                 \
    asm(instruction ".f32 %0, %0;" : "+f"(x));                                 \
    return x;                                                                  \
  }
  MOEFUSE_APPROXIMATE(reciprocal, "rcp.approx.ftz")
  MOEFUSE_APPROXIMATE(exp2, "ex2.approx.ftz")
  MOEFUSE_APPROXIMATE(log2, "lg2.approx.ftz")
  MOEFUSE_APPROXIMATE(sqrt, "sqrt.approx.ftz")
  MOEFUSE_APPROXIMATE(rsqrt, "rsqrt.approx.ftz")
  MOEFUSE_APPROXIMATE(tanh, "tanh.approx")
  MOEFUSE_APPROXIMATE(cos, "cos.approx.ftz")
#undef MOEFUSE_APPROXIMATE

  static float div(float a, float b) {
    asm("div.full.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
  static float exp(float x) { return exp2(x * 1.44269504f); }
  static float log(float x) { return log2(x) * 0.693147181f; }
  static float erf(float x) { return erff(x); }
  static float logistic(float x) { return reciprocal(1 + exp(-x)); }

  // Near zero these three would cancel, so there they take a Taylor series.
  static float expm1(float x) {
    float series = fmaf(fmaf(x, 1.f / 6, 0.5f), x * x, x);
    return fabsf(x) < kSeriesRadius ? series : exp(x) - 1;
  }
  static float log1p(float x) {
    float series = fmaf(fmaf(x, 1.f / 3, -0.5f), x * x, x);
    return fabsf(x) < kSeriesRadius ? series : log(1 + x);
  }
  static float sin(float x) {
    float series = fmaf(x * (-1.f / 6), x * x, x);
    return fabsf(x) < kSeriesRadius ? series : __sinf(x);
  }

  static float pow(float x, float y) {
    float magnitude = y == 0 || fabsf(x) == 1 ? 1 : exp2(y * log2(fabsf(x)));
    if (y != truncf(y))
      return x < 0 && isfinite(x) ? fromBits(0x7FC00000u) : magnitude;
    bool isOdd = 0.5f * y != truncf(0.5f * y);
    return isOdd ? copysignf(magnitude, x) : magnitude;
  }

private:
  static constexpr float kSeriesRadius = 1.f / 32;
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_MATH_CUH

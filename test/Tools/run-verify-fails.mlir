// In f32, (x + 1024) - 1024 loses the low bits of a small x. In float64 it does
// not. The input is large but for one tile, so only that tile is wrong.
//
// RUN: rm -f %t.out
// RUN: %python -c "import numpy as np, safetensors.numpy as st; \
// RUN:   x = np.full((256, 192), 512, np.float32); x[128:192, 64:128] = 1e-3; \
// RUN:   st.save_file({'x': x}, r'%t.in')"
// RUN: not moe-run %s --device=cpu --verify --entry=cancels --inputs=%t.in --outputs=%t.out 2>&1 \
// RUN:   | FileCheck %s
// RUN: not test -e %t.out

// CHECK: result0: ok: error 0.0e+00
// CHECK: result1: WRONG: error {{.*}}e-08, worst tile 2.3e-02 at [128, 64], tolerance 1e-05
// CHECK: error: verification failed for result1

!m = tensor<?x192xf32>

func.func @cancels(%x: !m) -> (!m, !m) {
  %y:2 = moe.activation (%x) : (!m) -> (!m, !m) {
  ^bb0(%a: f32):
    %big = arith.constant 1024.0 : f32
    %negated = arith.negf %a : f32
    %sum = arith.addf %a, %big : f32
    %back = arith.subf %sum, %big : f32
    moe.yield %negated, %back : f32, f32
  }
  return %y#0, %y#1 : !m, !m
}

// A NaN is wrong where the reference is finite: this is ∞ / ∞ only in f32.
//
// RUN: not moe-run %s --device=cpu --verify --entry=overflows | FileCheck %s --check-prefix=NAN
// NAN: result0: WRONG: error INF
func.func @overflows(%x: !m) -> !m {
  %y = moe.activation (%x) : (!m) -> !m {
  ^bb0(%a: f32):
    %hundred = arith.constant 100.0 : f32
    %sum = arith.addf %a, %hundred : f32
    %exp = math.exp %sum : f32
    %expm1 = math.expm1 %sum : f32
    %ratio = arith.divf %exp, %expm1 : f32
    moe.yield %ratio : f32
  }
  return %y : !m
}

// NaNs that agree prove little, so they are counted.
//
// RUN: moe-run %s --device=cpu --verify --entry=logarithm | FileCheck %s --check-prefix=AGREE
// AGREE: result0: ok: {{.*}}, {{6....}} non-finite in the reference
func.func @logarithm(%x: !m) -> !m {
  %y = moe.activation (%x) : (!m) -> !m {
  ^bb0(%a: f32):
    %log = math.log %a : f32
    moe.yield %log : f32
  }
  return %y : !m
}

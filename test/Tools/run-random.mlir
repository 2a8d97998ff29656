// DEFINE: %{run} = moe-run %s --device=cpu

// One seed gives the same bytes, and another seed gives others.
// RUN: %{run} --outputs=%t.a --seed=1
// RUN: %{run} --outputs=%t.b --seed=1
// RUN: %{run} --outputs=%t.c --seed=2
// RUN: cmp %t.a %t.b
// RUN: not cmp %t.a %t.c

// Groups are ragged, one is empty, and some rows are dead.
// RUN: %{run} --outputs=%t.a --rows=160 | FileCheck %s
// RUN: %python -c "import safetensors.numpy as st; \
// RUN:   results = st.load_file(r'%t.a'); y = results['result0']; \
// RUN:   *sizes, dead = results['result1'][:, 1]; \
// RUN:   assert dead == 10 and min(sizes) == 0 and len(set(sizes)) == 4, sizes; \
// RUN:   assert 0.8 < y[:150].std() < 1.2 and not y[150:].any()"
// CHECK: device: cpu
// CHECK-NEXT: @linear
// CHECK-NEXT: ends: groups of {{.*}} in 160 rows
// CHECK-NEXT: result0: f32[160, 16]

// RUN: %{run} --group-sizes=3,0,1,2 --benchmark | FileCheck %s --check-prefix=SIZES
// SIZES: ends: groups of 3, 0, 1, 2 in 6 rows
// SIZES: time per call: median {{[0-9.]+}} ms

func.func @linear(%x: tensor<?x64xf32>, %w: tensor<4x16x64xf32>,
    %ends: tensor<4xi32>) -> (tensor<?x16xf32>, !moe.groups<4>) {
  %g = moe.groups ends %ends : tensor<4xi32>
  %y = moe.grouped_linear %x, %w by %g
      : tensor<?x64xf32>, tensor<4x16x64xf32> -> tensor<?x16xf32>
  return %y, %g : tensor<?x16xf32>, !moe.groups<4>
}

// DEFINE: %{run} = moe-run %s --device=cpu --verify

// The default row count suits the groups, of which one is empty and one full.
// RUN: %{run} | FileCheck %s
// CHECK:     counts: groups of
// CHECK-DAG: {{ 0[, ]}}
// CHECK-DAG: {{ 234[, ]}}
// CHECK:     in 702 rows

// An op without groups computes the dead rows from whatever they hold.
// RUN: %{run} --group-sizes=5,0,2 | FileCheck %s --check-prefix=SIZES
// SIZES:      counts: groups of 5, 0, 2 in 15 rows
// SIZES:      result0: ok: {{.*}}, 0 of 8 dead rows written
// SIZES-NEXT: result1: ok: {{.*}} tolerance 1e-05{{$}}

// RUN: not %{run} --rows=10 2> %t
// RUN: not %{run} --group-sizes=5,0,2 --rows=12 2>> %t
// RUN: FileCheck %s --check-prefix=BAD < %t
// BAD: must be a multiple of the 3 masked groups
// BAD: masked groups must have 0 to 4 rows, but group 0 has 5 rows

!x = tensor<?x4xf32>

func.func @f(%x: !x, %counts: tensor<3xi64>) -> (!x, !x) {
  %m = moe.groups counts %counts : tensor<3xi64>
  %a = moe.activation relu(%x) by %m : !moe.groups<3, masked> : (!x) -> !x
  %b = moe.activation relu(%a) : (!x) -> !x
  return %a, %b : !x, !x
}

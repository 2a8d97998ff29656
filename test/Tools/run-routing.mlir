// RUN: %python %S/Inputs/experts_files.py %s %t

// Random ids make ragged groups, and hold duplicates and slots that live elsewhere.
// DEFINE: %{run} = moe-run %s --device=cpu
// RUN: %{run} --entry=ids --rows=80 --outputs=%t | FileCheck %s
// RUN: %python -c "import safetensors.numpy as st; \
// RUN:   ids = st.load_file(r'%t')['result0']; \
// RUN:   counts = [(ids == id).sum() for id in range(-1, 4)]; \
// RUN:   assert counts[0] == counts[4] == 5 and sum(counts) == 160 and 0 in counts, counts; \
// RUN:   assert 0 < (ids[:, 0] == ids[:, 1]).sum() < 70"
// CHECK: ids: groups of {{.*}} in 160 rows

// RUN: %{run} --entry=layer --group-sizes=4,0,3 --benchmark | FileCheck %s --check-prefix=SIZES
// SIZES:      ids: groups of 4, 0, 3 in 8 rows
// SIZES-NEXT: result0: f32[4, 6]
// SIZES-NEXT: time per call

// RUN: not %{run} --group-sizes=4,0,3 --rows=3 2> %t
// RUN: not %{run} --rows=1073741824 2>> %t
// RUN: FileCheck %s --check-prefix=BAD < %t
// BAD: --group-sizes must be at least 0 and sum to at most the 6 slots of 'ids', but are 4, 0, 3
// BAD: --rows must be from 0 to 536870912, but is 1073741824

!r = !moe.routing<2>
!ids = tensor<?x2xi64>
!x = tensor<?x5xf32>
!y = tensor<?x6xf32>

func.func @layer(%x: !x, %w: tensor<3x6x5xf32>, %b: tensor<3x6xf32>, %ids: !ids,
                 %weights: tensor<?x2xf32>) -> !y {
  %g, %r = moe.route %ids : !ids -> !moe.groups<3>, !r
  %xs = moe.gather %x by %r : !r : !x -> !x
  %s = moe.gather %weights by %r : !r : tensor<?x2xf32> -> tensor<?xf32>
  %h = moe.grouped_linear %xs, %w by %g bias %b : !x, tensor<3x6x5xf32> -> !y
  %a = moe.activation relu(%h, row %s) : (!y, tensor<?xf32>) -> !y
  %out = moe.combine %a by %r : !r : !y -> !y
  return %out : !y
}

func.func @ids(%ids: !ids) -> (!ids, !r) {
  %g, %r = moe.route %ids : !ids -> !moe.groups<3>, !r
  return %ids, %r : !ids, !r
}

// Links the lowered code with a malloc that counts, and fails each call in turn.

// REQUIRES: build-tree

// RUN: moe-opt %s --moe-to-cpu | mlir-translate --mlir-to-llvmir -o %t.ll
// RUN: clang -Wno-override-module -I%include %t.ll %S/Inputs/counting-malloc.c \
// RUN:   -Wl,--wrap=malloc,--wrap=free -L%lib -Wl,-rpath,%lib -lmoefuse_rt -o %t
// RUN: %t | FileCheck %s --match-full-lines

// The sizes, the spans, three intermediates, and a panel and sums for each of
// the four linears' two groups. At most the spans, two intermediates, a panel and
// its sums are held at once.
// CHECK:      status 0: 21 allocations, at most 5 held, 0 left
// CHECK-NEXT: 21 failures reported, 0 left

!x = tensor<4x8xf32>
!w = tensor<2x8x8xf32>

func.func @f(%sizes: tensor<2xi32>, %x: !x, %w: !w) -> !x {
  %g = moe.groups sizes %sizes : tensor<2xi32>
  %a = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %b = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %c = moe.grouped_linear %b, %w by %g : !x, !w -> !x
  %d = moe.grouped_linear %c, %w by %g : !x, !w -> !x
  return %d : !x
}

// RUN: moe-opt %s --moe-inline-fused | FileCheck %s

// Inlining undoes fusion.
// RUN: moe-opt %examples/swiglu.mlir --moe-set-target='target=sm_90a' -o %t
// RUN: moe-opt %t --moe-fuse='strict=true' --moe-inline-fused | diff - %t

!x = tensor<?x64xbf16>
!w = tensor<4x64x64xbf16>

// CHECK-LABEL: func @two_results
// CHECK-NEXT:    %[[H:.*]] = moe.grouped_linear %arg0
// CHECK-NEXT:    %[[Y:.*]] = moe.grouped_linear %[[H]]
// CHECK-NEXT:    return %[[Y]], %[[H]]
func.func @two_results(%x: !x, %w: !w, %g: !moe.groups<4>) -> (!x, !x) {
  %r:2 = moe.fused "hopper" -> !x, !x {
    %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    %y = moe.grouped_linear %h, %w by %g : !x, !w -> !x
    moe.yield %h, %y : !x, !x
  }
  return %r#1, %r#0 : !x, !x
}

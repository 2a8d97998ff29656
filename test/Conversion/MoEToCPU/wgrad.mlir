// RUN: moe-opt %s --moe-to-linalg | moe-opt --moe-bufferize-entries --cse --canonicalize -o %t
// RUN: FileCheck %s < %t
// RUN: moe-opt %s --moe-to-cpu | mlir-translate --mlir-to-llvmir -o /dev/null

// No gradient or weight is stacked in a temporary.
// RUN: not grep -E '(memref.alloc|linalg.copy).*3x16x24x' %t

!dy = tensor<?x16xbf16>
!x = tensor<?x24xbf16>
!main = tensor<3x16x24xf32>
!apart = tensor<3x16x24xbf16, #moe.per_expert>

// The result is not cleared first, since it may be the addend.
// CHECK-LABEL: func @stacked
// CHECK-NOT:     linalg.fill {{.*}}%arg4
// CHECK-DAG:     %[[ADDEND:.*]] = memref.subview %arg3
// CHECK-DAG:     %[[RESULT:.*]] = memref.subview %arg4
// CHECK:         linalg.generic {{.*}} ins(%{{.*}}, %[[ADDEND]] : {{.*}} outs(%[[RESULT]] :
func.func @stacked(%dy: !dy, %x: !x, %g: !moe.groups<3>, %main: !main) -> !main {
  %dw = moe.grouped_wgrad %dy, %x by %g into %main : !dy, !x -> !main
  return %dw : !main
}

// A per-expert result keeps its place among the others.
// CHECK-LABEL: func @per_expert
// CHECK-SAME:    %arg2: memref<3xmemref<16x24xbf16, strided<[?, 1]>>>, %arg3: memref<4x2xi32,
// CHECK-SAME:    %arg4: memref<?x16xbf16, strided<[?, 1]>>, %arg5: memref<3xmemref<16x24xbf16, strided<[?, 1]>>>) -> i32
// CHECK:         memref.load %arg2
// CHECK:         memref.load %arg5
func.func @per_expert(%dy: !dy, %x: !x, %w: !apart, %g: !moe.groups<3>) -> (!dy, !apart) {
  %y = moe.grouped_linear %x, %w by %g : !x, !apart -> !dy
  %dw = moe.grouped_wgrad %dy, %x by %g : !dy, !x -> !apart
  return %y, %dw : !dy, !apart
}

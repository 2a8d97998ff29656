// RUN: moe-opt %s --moe-to-linalg | moe-opt --moe-bufferize-entries --cse --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=memref.alloc --implicit-check-not=.copy

// The first result is computed in the caller's buffer; the others are copies.
// CHECK-LABEL: func.func @results(
// CHECK-SAME:    %arg0: memref<?x8xf32, strided<[?, 1]>>, %arg1: memref<?xf32>,
// CHECK-SAME:    %arg2: memref<?x8xf32, strided<[?, 1]>>, %arg3: memref<?x8xf32, strided<[?, 1]>>, %arg4: memref<?xf32>) -> i32
// CHECK:       %[[OUT:.*]] = memref.subview %arg2
// CHECK:       linalg.generic {{.*}} outs(%[[OUT]] :
// CHECK:       linalg.copy ins(%arg2 {{.*}} outs(%arg3
// CHECK:       linalg.copy ins(%arg1 {{.*}} outs(%arg4
func.func @results(%x: tensor<?x8xf32>, %s: tensor<?xf32>) -> (tensor<?x8xf32>, tensor<?x8xf32>, tensor<?xf32>) {
  %a = moe.activation silu(%x, row %s) : (tensor<?x8xf32>, tensor<?xf32>) -> tensor<?x8xf32>
  return %a, %a, %s : tensor<?x8xf32>, tensor<?x8xf32>, tensor<?xf32>
}

// RUN: moe-opt %s --inline | FileCheck %s

// CHECK-NOT: @expert
func.func private @expert(%g: !moe.groups<2>, %x: tensor<?x8xf32>, %w: tensor<2x8x8xf32>) -> tensor<?x8xf32> {
  %h = moe.grouped_linear %x, %w by %g : tensor<?x8xf32>, tensor<2x8x8xf32> -> tensor<?x8xf32>
  %a = moe.activation relu(%h) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %a : tensor<?x8xf32>
}

// CHECK-LABEL: @caller
// CHECK-NEXT:    %[[G:.*]] = moe.groups
// CHECK-NEXT:    %[[H:.*]] = moe.grouped_linear %arg0, %arg1 by %[[G]]
// CHECK-NEXT:    %[[A:.*]] = moe.activation (%[[H]])
// CHECK:         return %[[A]]
func.func @caller(%x: tensor<?x8xf32>, %w: tensor<2x8x8xf32>, %sizes: tensor<2xi32>) -> tensor<?x8xf32> {
  %g = moe.groups sizes %sizes : tensor<2xi32>
  %y = call @expert(%g, %x, %w) : (!moe.groups<2>, tensor<?x8xf32>, tensor<2x8x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// RUN: moe-opt %s | moe-opt | FileCheck %s
// RUN: moe-opt %s --mlir-print-op-generic | moe-opt | FileCheck %s
// RUN: moe-opt %s --emit-bytecode | moe-opt | FileCheck %s

// CHECK: moe.target = #moe.target<arch = "sm_90a", shared_memory = 232448, features = ["tma"]>
module attributes {moe.target = #moe.target<arch = "sm_90a", shared_memory = 232448, features = ["tma"]>} {

// CHECK-LABEL: @groups
func.func @groups(%sizes: tensor<4xi64>, %ends: tensor<1xi32>) -> (!moe.groups<4>, !moe.groups<1>) {
  // CHECK: moe.groups sizes %arg0 : tensor<4xi64>
  %0 = moe.groups sizes %sizes : tensor<4xi64>
  // CHECK: moe.groups ends %arg1 {note} : tensor<1xi32>
  %1 = moe.groups ends %ends {note} : tensor<1xi32>
  return %0, %1 : !moe.groups<4>, !moe.groups<1>
}

// CHECK-LABEL: @grouped_linear
func.func @grouped_linear(%g: !moe.groups<4>, %x: tensor<?x8xbf16>, %w: tensor<4x6x8xbf16>,
                          %b: tensor<4x6xbf16>, %bt: tensor<4x8xbf16>, %s: tensor<?xf16>) {
  // CHECK: moe.grouped_linear %arg1, %arg2 by %arg0 : tensor<?x8xbf16>, tensor<4x6x8xbf16> -> tensor<?x6xbf16>
  %0 = moe.grouped_linear %x, %w by %g : tensor<?x8xbf16>, tensor<4x6x8xbf16> -> tensor<?x6xbf16>
  // CHECK: moe.grouped_linear %arg1, %arg2 by %arg0 bias %arg3 {note} :
  %1 = moe.grouped_linear %x, %w by %g bias %b {note}
      : tensor<?x8xbf16>, tensor<4x6x8xbf16> -> tensor<?x6xbf16>
  // CHECK: moe.grouped_linear %1, transposed %arg2 by %arg0 bias %arg4 scaled_by %arg5 : tensor<?xf16> : tensor<?x6xbf16>, tensor<4x6x8xbf16> -> tensor<?x8xbf16>
  %2 = moe.grouped_linear %1, transposed %w by %g bias %bt scaled_by %s : tensor<?xf16>
      : tensor<?x6xbf16>, tensor<4x6x8xbf16> -> tensor<?x8xbf16>
  return
}

// CHECK-LABEL: @grouped_wgrad
func.func @grouped_wgrad(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>,
                         %sum: tensor<4x8x6xf32, #moe.per_expert>) {
  // CHECK: moe.grouped_wgrad %arg1, %arg2 by %arg0 : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x6x8xf16>
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x6x8xf16>
  // CHECK: moe.grouped_wgrad transposed %arg1, %arg2 by %arg0 into %arg3 {note} : {{.*}} -> tensor<4x8x6xf32, #moe.per_expert>
  %1 = moe.grouped_wgrad transposed %dy, %x by %g into %sum {note}
      : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x8x6xf32, #moe.per_expert>
  return
}

// CHECK-LABEL: @shortest_activation
func.func @shortest_activation(%x: tensor<3x8xf32>) {
  // CHECK:      moe.activation (%arg0) : (tensor<3x8xf32>) -> tensor<3x8xf16> {
  // CHECK-NEXT: ^bb0(%in: f32):
  // CHECK-NEXT:   moe.yield %in : f32
  %0 = moe.activation (each %x) : (tensor<3x8xf32>) -> (each tensor<3x8xf16>) {
  ^bb0(%x: f32):
    moe.yield %x : f32
  }
  return
}

// CHECK-LABEL: @every_role
func.func @every_role(%g: !moe.groups<4>, %h: tensor<?x16xbf16>, %d: tensor<?x8xf16>,
                      %s: tensor<?xf32>, %c: tensor<4x8xf32>, %e: tensor<4xf32>) {
  // CHECK:      moe.activation (pair %arg1, %arg2, row %arg3, group %arg4, group %arg5)
  // CHECK-SAME:   by %arg0 : !moe.groups<4> interleave 2 {note}
  // CHECK-SAME:   -> (tensor<?x8xbf16>, pair tensor<?x16xbf16>, row tensor<?xf32>, group tensor<4x8xf32>) {
  // CHECK-NEXT: ^bb0(%gate: f32, %up: f32, %in: f32, %row: f32, %group: f32, %[[LAST:.*]]: f32):
  // CHECK-NEXT:   moe.yield %in, %up, %gate, %row, %[[LAST]] :
  %0:4 = moe.activation (pair %h, %d, row %s, group %c, group %e)
      by %g : !moe.groups<4> interleave 2 {note}
      : (tensor<?x16xbf16>, tensor<?x8xf16>, tensor<?xf32>, tensor<4x8xf32>, tensor<4xf32>)
      -> (tensor<?x8xbf16>, pair tensor<?x16xbf16>, row tensor<?xf32>, group tensor<4x8xf32>) {
  ^bb0(%0: f32, %1: f32, %2: f32, %3: f32, %4: f32, %5: f32):
    moe.yield %2, %1, %0, %3, %5 : f32, f32, f32, f32, f32
  }
  // CHECK: -> row tensor<?xf32> {
  %1 = moe.activation (%d) : (tensor<?x8xf16>) -> row tensor<?xf32> {
  ^bb0(%in: f32):
    moe.yield %in : f32
  }
  return
}

// CHECK-LABEL: @fused
func.func @fused(%g: !moe.groups<4>, %x: tensor<?x8xf16>, %w: tensor<4x6x8xf16>) {
  // CHECK:      moe.fused "hopper" -> tensor<?x6xf16>, tensor<?x3xf16> {
  // CHECK-NEXT:   moe.grouped_linear
  // CHECK-NEXT:   moe.activation
  %0:2 = moe.fused "hopper" -> tensor<?x6xf16>, tensor<?x3xf16> {
    %h = moe.grouped_linear %x, %w by %g : tensor<?x8xf16>, tensor<4x6x8xf16> -> tensor<?x6xf16>
    %a = moe.activation swiglu(pair %h) : (tensor<?x6xf16>) -> tensor<?x3xf16>
    moe.yield %h, %a : tensor<?x6xf16>, tensor<?x3xf16>
  }
  return
}

}

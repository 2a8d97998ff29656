// RUN: moe-opt %s | moe-opt | FileCheck %s
// RUN: moe-opt %s --mlir-print-op-generic | moe-opt | FileCheck %s
// RUN: moe-opt %s --emit-bytecode | moe-opt | FileCheck %s

// CHECK-LABEL: @layer
// CHECK-NEXT: %groups, %routing = moe.route %arg0 : tensor<?x2xi64> -> !moe.groups<4>, !moe.routing<2>
// CHECK-NEXT: %0 = moe.gather %arg1 by %routing : !moe.routing<2> : tensor<?x8xbf16> -> tensor<?x8xbf16>
// CHECK-NEXT: %1 = moe.gather %arg2 by %routing : !moe.routing<2> {note} : tensor<?x2xf32> -> tensor<?xf32>
// CHECK-NEXT: moe.combine %0 by %routing : !moe.routing<2> : tensor<?x8xbf16> -> tensor<?x8xbf16>
// CHECK-NEXT: moe.combine %1 by %routing : !moe.routing<2> : tensor<?xf32> -> tensor<?x2xf32>
func.func @layer(%ids: tensor<?x2xi64>, %x: tensor<?x8xbf16>, %w: tensor<?x2xf32>) {
  %g, %r = moe.route %ids : tensor<?x2xi64> -> !moe.groups<4>, !moe.routing<2>
  %xs = moe.gather %x by %r : !moe.routing<2> : tensor<?x8xbf16> -> tensor<?x8xbf16>
  %s = moe.gather %w by %r : !moe.routing<2> {note} : tensor<?x2xf32> -> tensor<?xf32>
  %o = moe.combine %xs by %r : !moe.routing<2> : tensor<?x8xbf16> -> tensor<?x8xbf16>
  %d = moe.combine %s by %r : !moe.routing<2> : tensor<?xf32> -> tensor<?x2xf32>
  return
}

// CHECK-LABEL: @static_and_quantized
// CHECK-NEXT: : !moe.quantized<5x8, fp8_row> -> !moe.quantized<15x8, fp8_row>
// CHECK-NEXT: : tensor<15xf16> -> tensor<5x3xf16>
func.func @static_and_quantized(%r: !moe.routing<3>, %q: !moe.quantized<5x8, fp8_row>, %s: tensor<15xf16>) {
  %0 = moe.gather %q by %r : !moe.routing<3> : !moe.quantized<5x8, fp8_row> -> !moe.quantized<15x8, fp8_row>
  %1 = moe.combine %s by %r : !moe.routing<3> : tensor<15xf16> -> tensor<5x3xf16>
  return
}

// CHECK-LABEL: @fused
// CHECK-NEXT: moe.fused "hopper" -> !moe.groups<4>, !moe.routing<2>, tensor<?xf32> {
func.func @fused(%ids: tensor<?x2xi32>, %w: tensor<?x2xf32>) {
  %0:3 = moe.fused "hopper" -> !moe.groups<4>, !moe.routing<2>, tensor<?xf32> {
    %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<4>, !moe.routing<2>
    %s = moe.gather %w by %r : !moe.routing<2> : tensor<?x2xf32> -> tensor<?xf32>
    moe.yield %g, %r, %s : !moe.groups<4>, !moe.routing<2>, tensor<?xf32>
  }
  return
}

// CHECK-LABEL: @masked
// CHECK-NEXT: %0 = moe.groups counts %arg0 : tensor<4xi32>
// CHECK-NEXT: moe.grouped_linear %arg1, %arg2 by masked %0 :
// CHECK-NEXT: moe.grouped_wgrad %1, %arg1 by masked %0 into %arg2 :
// CHECK-NEXT: moe.quantize %1 by %0 : !moe.groups<4, masked> :
func.func @masked(%counts: tensor<4xi32>, %x: tensor<?x8xf32>, %w: tensor<4x8x8xf32>) {
  %g = moe.groups counts %counts : tensor<4xi32>
  %h = moe.grouped_linear %x, %w by masked %g : tensor<?x8xf32>, tensor<4x8x8xf32> -> tensor<?x8xf32>
  %d = moe.grouped_wgrad %h, %x by masked %g into %w : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<4x8x8xf32>
  %q = moe.quantize %h by %g : !moe.groups<4, masked> : tensor<?x8xf32> -> !moe.quantized<?x8, fp8_row>
  return
}

// RUN: moe-opt %s --moe-to-linalg | FileCheck %s
// RUN: moe-opt %s --moe-to-cpu | FileCheck %s --check-prefix=LLVM

// Tools/capi-routing.c and Tools/capi-masked.c check the values.

// CHECK-LABEL: func.func @route(%arg0: tensor<?x2xi32>) -> (tensor<5x2xi32>, tensor<?x4xi32>, i32)
// CHECK:       %[[OUTCOME:.*]] = call @moefuse_rt_host_route(%{{.*}}, %{{.*}}, %c2_i64, %c4_i64,
// CHECK:       arith.select %{{.*}}, %[[OUTCOME]],
func.func @route(%ids: tensor<?x2xi32>) -> (!moe.groups<4>, !moe.routing<2>) {
  %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<4>, !moe.routing<2>
  return %g, %r : !moe.groups<4>, !moe.routing<2>
}

// The groups are checked against tokens * k rows, which only the routing gives.
// CHECK-LABEL: func.func @rows_from_routing(
// CHECK:       %[[TOKENS:.*]] = tensor.dim %arg2, %c0
// CHECK:       %[[PRODUCT:.*]] = arith.muli %[[TOKENS]], %c3
// CHECK:       %[[ROWS:.*]] = arith.index_cast %[[PRODUCT]]
// CHECK:       call @moefuse_rt_host_groups({{.*}}, %[[ROWS]],
// The sum is rounded once, after the loop over a token's slots.
// CHECK:       scf.for {{.*}} -> (tensor<1x8xf32>)
// CHECK-NOT:   arith.truncf
// CHECK:       arith.addf
// CHECK-NOT:   arith.truncf
// CHECK:       } else {
// CHECK:       arith.truncf
func.func @rows_from_routing(%y: tensor<?x8xbf16>, %g: !moe.groups<4>, %r: !moe.routing<3>) -> tensor<?x8xbf16> {
  %a = moe.activation relu(%y) by %g : !moe.groups<4> : (tensor<?x8xbf16>) -> tensor<?x8xbf16>
  %o = moe.combine %a by %r : !moe.routing<3> : tensor<?x8xbf16> -> tensor<?x8xbf16>
  return %o : tensor<?x8xbf16>
}

// Slices of tensors that statically have no tokens pass MLIR's verifiers.
// LLVM: llvm.func @moefuse_no_tokens(
func.func @no_tokens(%ids: tensor<0x2xi64>, %x: tensor<0x2xf16>) -> (tensor<0x2xf16>, tensor<0x2xf16>, !moe.routing<2>) {
  %g, %r = moe.route %ids : tensor<0x2xi64> -> !moe.groups<4>, !moe.routing<2>
  %xs = moe.gather %x by %r : !moe.routing<2> : tensor<0x2xf16> -> tensor<0x2xf16>
  %s = moe.gather %x by %r : !moe.routing<2> : tensor<0x2xf16> -> tensor<0xf16>
  %o = moe.combine %xs by %r : !moe.routing<2> : tensor<0x2xf16> -> tensor<0x2xf16>
  %w = moe.combine %s by %r : !moe.routing<2> : tensor<0xf16> -> tensor<0x2xf16>
  return %o, %w, %r : tensor<0x2xf16>, tensor<0x2xf16>, !moe.routing<2>
}

// The result is a destination that only the groups' loop writes.
// CHECK-LABEL: func.func @masked(
// CHECK-SAME:  %[[OUT:arg[0-9]+]]: memref<?x8xf32, strided<[?, 1]>>)
// CHECK:       call @moefuse_rt_host_masked_groups(
// CHECK:       %[[OLD:.*]] = bufferization.to_tensor %[[OUT]] restrict writable
// CHECK:       %[[NEW:.*]] = scf.for {{.*}} iter_args(%{{.*}} = %[[OLD]])
// CHECK:       materialize_in_destination %[[NEW]] in writable %[[OUT]]
func.func @masked(%g: !moe.groups<4, masked>, %x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %a = moe.activation relu(%x) by %g : !moe.groups<4, masked> : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %a : tensor<?x8xf32>
}

// RUN: moe-opt %s --moe-split-launches | moe-opt | FileCheck %s
// RUN: moe-opt %s --moe-split-launches --moe-plan-buffers | FileCheck %s --check-prefix=BUFFERS

!x = tensor<?x256xbf16>
!w = tensor<4x256x256xbf16>
!g = !moe.groups<4>
!r = !moe.routing<3>
!q = !moe.quantized<?x256, fp8_1x128>

// Every launch runs on tokens * 3 rows, and a result by token has a third of them.
// CHECK:       kernel @route "kind=route arch=sm_90a groups=4 type=i32 top_k=3"
// CHECK-NEXT:  kernel @gather{{.*}} "kind=gather arch=sm_90a top_k=3 width=256 inputs=each:bf16"
// CHECK-NEXT:  kernel @combine{{.*}} "kind=combine arch=sm_90a top_k=3 width=256 inputs=each:bf16"
// CHECK-LABEL: func @there_and_back(
// CHECK-NEXT:    %[[TOKENS:.*]] = moe_launch.rows %arg0
// CHECK-NEXT:    %[[K:.*]] = arith.constant 3
// CHECK-NEXT:    %[[N:.*]] = arith.muli %[[TOKENS]], %[[K]]
// CHECK-NEXT:    %[[R:.*]]:2 = moe_launch.call @route rows %[[N]] (%arg1) {{.*}} -> (!moe.groups<4>, tensor<?x6xi32, #moe_launch.extent<0, 3>>)
// CHECK-NEXT:    %[[XS:.*]] = moe_launch.call @gather{{.*}} rows %[[N]] (%[[R]]#1, %arg0) {{.*}} -> tensor<?x256xbf16>
// CHECK-NEXT:    %[[Y:.*]] = moe_launch.call @combine{{.*}} rows %[[N]] (%[[R]]#1, %[[XS]]) {{.*}} -> tensor<?x256xbf16, #moe_launch.extent<0, 3>>
// CHECK-NEXT:    moe_launch.call @activation{{.*}} rows %[[TOKENS]] (%[[Y]])
// CHECK-NEXT:    moe_launch.call @activation{{.*}} rows %[[TOKENS]]
//
// Slots are sized by token, so a value by token can follow one by row.
// BUFFERS-LABEL: func @there_and_back(
// BUFFERS-NEXT:    %[[TOKENS:.*]] = moe_launch.rows
// BUFFERS:         %[[N:.*]] = arith.muli
// BUFFERS:         %[[TABLE:.*]] = moe_launch.slot 0 + 24 * %[[TOKENS]]
// BUFFERS-NEXT:    moe_launch.view %[[TABLE]] rows %[[N]] extent <0, 3> : memref<?x6xi32>
// BUFFERS:         %[[LARGE:.*]] = moe_launch.slot 0 + 1536 * %[[TOKENS]]
// BUFFERS-NEXT:    moe_launch.view %[[LARGE]] rows %[[N]] : memref<?x256xbf16>
// BUFFERS:         moe_launch.slot 0 + 512 * %[[TOKENS]]
// BUFFERS-NOT:     moe_launch.slot
// BUFFERS:         moe_launch.view %[[LARGE]] rows %[[TOKENS]] : memref<?x256xbf16>
module attributes {moe.target = #moe.target<arch = "sm_90a", features = ["tma", "wgmma"]>} {
func.func @there_and_back(%x: !x, %ids: tensor<?x3xi32>) -> !x {
  %g, %r = moe.route %ids : tensor<?x3xi32> -> !g, !r
  %xs = moe.gather %x by %r : !r : !x -> !x
  %y = moe.combine %xs by %r : !r : !x -> !x
  %a = moe.activation relu(%y) : (!x) -> !x
  %b = moe.activation relu(%a) : (!x) -> !x
  return %b : !x
}

// The routing is the only argument that knows the tokens.
// CHECK:       kernel @combine{{.*}} "kind=combine arch=sm_90a top_k=3 inputs=row:f32"
// CHECK-LABEL: func @by_slot(%arg0: tensor<?xf32>, %arg1: tensor<?x6xi32>)
// CHECK-NEXT:    moe_launch.rows %arg1
// CHECK:         moe_launch.call @combine{{.*}} (%arg1, %arg0) {{.*}} -> tensor<?x3xf32, #moe_launch.extent<0, 3>>
func.func @by_slot(%s: tensor<?xf32>, %r: !r) -> tensor<?x3xf32> {
  %w = moe.combine %s by %r : !r : tensor<?xf32> -> tensor<?x3xf32>
  return %w : tensor<?x3xf32>
}

// CHECK:         kernel @gather{{.*}} inputs=each:f32:e4m3/1x128/rows:given"
// BUFFERS-LABEL: func @codes(
// BUFFERS:         enqueue @gather{{.*}} (%arg2, %arg0, %arg1, %arg3, %arg4)
func.func @codes(%q: !q, %r: !r) -> !q {
  %qs = moe.gather %q by %r : !r : !q -> !q
  return %qs : !q
}

// Only groups that come from a route allow the decode kernel.
// CHECK:       kernel @linear{{.*}} decode=true
// CHECK:       kernel @linear
// CHECK-NOT:   decode=true
// CHECK-LABEL: func @may_decode(
func.func @may_decode(%x: !x, %w: !w, %ids: tensor<?x3xi32>, %given: !g) -> (!x, !x) {
  %g, %r = moe.route %ids : tensor<?x3xi32> -> !g, !r
  %0 = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %1 = moe.grouped_linear %x, %w by %given : !x, !w -> !x
  return %0, %1 : !x, !x
}

// The combine runs on the rows, but the buffer that it starts is by token.
// BUFFERS-LABEL: func @updated_sum(
// BUFFERS-NEXT:    %[[TOKENS:.*]] = moe_launch.rows
// BUFFERS:         %[[SUM:.*]] = moe_launch.view %{{.*}} rows %[[TOKENS]] :
// BUFFERS-NEXT:    enqueue @combine{{.*}} (%arg3, %arg0, %[[SUM]])
// BUFFERS-NEXT:    enqueue @activation{{.*}} (%arg2, %arg1, %[[SUM]], %[[SUM]])
func.func @updated_sum(%y: !x, %x: !x, %ids: tensor<?xi64>, %r: !r) -> !x {
  %sum = moe.combine %y by %r : !r : !x -> !x
  %0 = moe.activation relu(%x) where %ids : tensor<?xi64> in [0, 3] into %sum : (!x) -> !x
  %1 = moe.activation silu(%0) : (!x) -> !x
  return %1 : !x
}
}

// RUN: moe-opt %s --moe-fuse='target=sm_90a' --moe-split-launches -o %t
// RUN: FileCheck %s < %t
// RUN: moe-opt %t --moe-plan-buffers | moe-opt | FileCheck %s --check-prefix=BUFFERS

// DEFINE: %{force} = moe-opt %s --moe-set-target=target=sm_90a --moe-split-launches=tiling
// RUN: %{force}=128x256-cooperative-1 | FileCheck %s --check-prefix=COOPERATIVE
// COOPERATIVE: kind=wgrad {{.*}} tiling=128x256-cooperative-1
// RUN: %{force}=128x128-pingpong-1 | FileCheck %s --check-prefix=PINGPONG
// PINGPONG: kind=wgrad {{.*}} tiling=128x256-cooperative
// PINGPONG: kind=linear {{.*}} tiling=128x128-pingpong-1

!dy = tensor<?x64xbf16>
!x = tensor<?x128xbf16>
!w = tensor<4x64x128xbf16>
!main = tensor<4x128x64xf32, #moe.per_expert>
!row = tensor<?xf32>
!g = !moe.groups<4>

// CHECK:       kernel @[[K:.*]] "kind=wgrad arch=sm_90a groups=4 type=bf16 depth=128 width=64
// CHECK-SAME:    transposed{{.*}}expert{{.*}}accumulates{{.*}} inputs=row:f32 results=each:f32,{{[a-z_-]+}}:bf16 tiling={{[^"]*}}"{{$}}
// CHECK-NEXT:  func @everything
// CHECK-NEXT:    %[[N:.*]] = moe_launch.rows %arg0
// CHECK-NEXT:    %[[R:.*]]:2 = moe_launch.call @[[K]] rows %[[N]] (%arg4, %arg0, %arg1, %arg3, %arg2)
// CHECK-NEXT:    return %[[R]]#1, %[[R]]#0
// BUFFERS-LABEL: func @everything
// BUFFERS-SAME:    %arg6: memref<4xmemref<128x64xf32, strided<[?, 1]>>>)
// BUFFERS:         enqueue {{.*}} (%arg4, %arg0, %arg1, %arg3, %arg2, %arg6, %arg5) scratch
func.func @everything(%dy: !dy, %x: !x, %main: !main, %s: !row, %g: !g) -> (tensor<4x64xbf16>, !main) {
  %dw = moe.grouped_wgrad transposed %dy, %x by %g into %main : !dy, !x -> !main
  %db = moe.activation (%dy, row %s) by %g : !g : (!dy, !row) -> (group tensor<4x64xbf16>) {
  ^bb0(%v: f32, %scale: f32):
    %product = arith.mulf %v, %scale : f32
    moe.yield %product : f32
  }
  return %db, %dw : tensor<4x64xbf16>, !main
}

// The whole chain runs in the caller's result.
// BUFFERS-LABEL: func @chain
// BUFFERS-NOT:     moe_launch.view
// BUFFERS:         enqueue {{.*}} (%arg2, %arg0, %arg1, %arg3, %arg4) scratch
// BUFFERS-NEXT:    enqueue {{.*}} (%arg2, %arg0, %arg1, %arg4, %arg4) scratch
// BUFFERS-NEXT:    enqueue {{.*}} (%arg2, %arg0, %arg1, %arg4, %arg4) scratch
func.func @chain(%dy: !dy, %x: !x, %g: !g, %addend: !w) -> !w {
  %0 = moe.grouped_wgrad %dy, %x by %g into %addend : !dy, !x -> !w
  %1 = moe.grouped_wgrad %dy, %x by %g into %0 : !dy, !x -> !w
  %2 = moe.grouped_wgrad %dy, %x by %g into %1 : !dy, !x -> !w
  return %2 : !w
}

// %0 is read again, so %1 has a buffer of its own, which %2 shares.
// BUFFERS-LABEL: func @temporaries
// BUFFERS:         %[[FIRST:.*]] = moe_launch.view %{{.*}} : memref<4x64x128xbf16>
// BUFFERS:         enqueue {{.*}} (%arg2, %arg0, %arg1, %[[FIRST]]) scratch
// BUFFERS-NEXT:    %[[SUM:.*]] = moe_launch.view
// BUFFERS:         enqueue {{.*}} (%arg2, %arg0, %arg1, %[[FIRST]], %[[SUM]]) scratch
// BUFFERS-NEXT:    enqueue {{.*}} (%arg2, %arg1, %[[FIRST]], %arg3) scratch
// BUFFERS-NEXT:    enqueue {{.*}} (%arg2, %arg3, %arg1, %[[SUM]], %[[SUM]]) scratch
// BUFFERS-NEXT:    enqueue {{.*}} (%arg2, %arg1, %[[SUM]], %arg4) scratch
func.func @temporaries(%dy: !dy, %x: !x, %g: !g) -> (!dy, !dy) {
  %0 = moe.grouped_wgrad %dy, %x by %g : !dy, !x -> !w
  %1 = moe.grouped_wgrad %dy, %x by %g into %0 : !dy, !x -> !w
  %y = moe.grouped_linear %x, %0 by %g : !x, !w -> !dy
  %2 = moe.grouped_wgrad %y, %x by %g into %1 : !dy, !x -> !w
  %z = moe.grouped_linear %x, %2 by %g : !x, !w -> !dy
  return %y, %z : !dy, !dy
}

// CHECK:       "kind=linear {{.*}}expert{{.*}} products=xw+kept
// CHECK-NEXT:  func @per_expert_weight
func.func @per_expert_weight(%x: !x, %w: tensor<4x64x128xbf16, #moe.per_expert>, %g: !g) -> !dy {
  %y = moe.grouped_linear %x, %w by %g : !x, tensor<4x64x128xbf16, #moe.per_expert> -> !dy
  return %y : !dy
}

// At width 1 a row result is no sum, so f32 asks for precise functions.
// CHECK: "kind=activation {{.*}}width=1 {{.*}}precise
func.func @width_one(%s: !row) -> !row {
  %t = moe.activation (row %s) : (!row) -> (row !row) {
  ^bb0(%v: f32):
    %tanh = math.tanh %v : f32
    moe.yield %tanh : f32
  }
  return %t : !row
}

// RUN: moe-opt %s --moe-to-cuda='target=sm_90a backend=auto strict=true' -o %t
// RUN: FileCheck %s < %t
// RUN: mlir-translate --mlir-to-llvmir %t -o /dev/null

// The passes give the same when each runs alone, on printed IR.
// RUN: moe-opt %s --inline --symbol-dce --cse --canonicalize --cse \
// RUN:   | moe-opt --moe-fuse='target=sm_90a' | moe-opt --moe-split-launches \
// RUN:   | moe-opt --moe-emit-kernels | moe-opt --moe-plan-buffers \
// RUN:   | moe-opt --moe-launch-to-llvm | diff - %t

// Fusion for another target is undone first.
// RUN: moe-opt %s --moe-fuse='target=cpu' | moe-opt --moe-to-cuda='target=sm_90a' | diff - %t

// Two layers share their groups and their kernels.
// CHECK:         llvm.func @moefuse_rt_launch(!llvm.ptr, !llvm.ptr, i64, !llvm.ptr, !llvm.ptr) -> i32
// CHECK-NOT:     precise
// CHECK-COUNT-3: llvm.mlir.global internal @moefuse.kernel.
// CHECK-NOT:     llvm.mlir.global
// CHECK:         llvm.func @moefuse_two_layers_workspace_size(
// CHECK:         llvm.func @moefuse_two_layers(
// CHECK-COUNT-5:   llvm.call @moefuse_rt_launch
// CHECK-NOT:       llvm.call
// CHECK-NOT:     llvm.func

// RUN: moe-opt %s --moe-to-cuda='target=sm_90a fuse=false' 2>&1 | FileCheck %s --check-prefix=UNFUSED
// UNFUSED-NOT:     remark
// UNFUSED:         kind=activation
// UNFUSED-COUNT-7: llvm.call @moefuse_rt_launch

// RUN: moe-opt %s --moe-to-cuda='target=sm_90a precise-math=true' | FileCheck %s --check-prefix=PRECISE
// PRECISE: @moefuse.kernel.linear_activation{{.*}}.spec("{{.*}} precise

// RUN: moe-opt %s --moe-to-cuda='target=sm_90a tiling=128x128-pingpong-1' | FileCheck %s --check-prefix=TILING
// TILING-COUNT-2: kind=linear {{.*}} tiling=128x128-pingpong-1

!x = tensor<?x256xbf16>
!h = tensor<?x1024xbf16>
!a = tensor<?x512xbf16>
!w1 = tensor<4x1024x256xbf16>
!w2 = tensor<4x256x512xbf16>

func.func private @layer(%x: !x, %w1: !w1, %w2: !w2, %sizes: tensor<4xi64>) -> !x {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  %a = moe.activation swiglu(pair %h) : (!h) -> !a
  %y = moe.grouped_linear %a, %w2 by %g : !a, !w2 -> !x
  return %y : !x
}

func.func @two_layers(%x: !x, %w1: !w1, %w2: !w2, %sizes: tensor<4xi64>) -> !x {
  %0 = call @layer(%x, %w1, %w2, %sizes) : (!x, !w1, !w2, tensor<4xi64>) -> !x
  %1 = call @layer(%0, %w1, %w2, %sizes) : (!x, !w1, !w2, tensor<4xi64>) -> !x
  return %1 : !x
}

// RUN: moe-opt %s --moe-fuse='target=sm_90a strict=true' --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: moe-opt %t --moe-fuse 2> /dev/null | diff - %t

// RUN: moe-opt %s --moe-fuse='target=sm_90a only=bias,two_inputs' 2> /dev/null \
// RUN:   | FileCheck %s --check-prefix=ONLY --implicit-check-not=moe.fused
// ONLY: func @bias(
// ONLY: moe.fused
// ONLY: func @scaled_bias(
// ONLY: func @two_inputs(
// ONLY: moe.fused
// RUN: not moe-opt %s --moe-fuse='target=sm_90a only=absent' 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: error: expected the name of a function to fuse, but got 'absent'

!x = tensor<?x256xbf16>
!w = tensor<4x256x256xbf16>
!b = tensor<4x256xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>

// Of the wgrads, only one sums %dy over these groups.
// CHECK-LABEL: func @bias(
// CHECK-NEXT:    moe.grouped_wgrad %arg1, %arg0 by %arg2
// CHECK-NEXT:    moe.grouped_wgrad %arg0, %arg1 by %arg3
// CHECK-NEXT:    moe.fused
// CHECK-NEXT:      moe.grouped_wgrad %arg0, %arg1 by %arg2
// CHECK-NEXT:      moe.activation (%arg0)
func.func @bias(%dy: !x, %x: !x, %g: !g, %other: !g) -> (!w, !w, !w, !b) {
  %0 = moe.grouped_wgrad %x, %dy by %g : !x, !x -> !w
  %1 = moe.grouped_wgrad %dy, %x by %other : !x, !x -> !w
  %2 = moe.grouped_wgrad %dy, %x by %g : !x, !x -> !w
  // expected-remark @+1 {{fused wgrad and bias gradient for backend hopper}}
  %db = moe.activation (%dy) by %g : !g : (!x) -> (group !b) {
  ^bb0(%v: f32):
    moe.yield %v : f32
  }
  return %0, %1, %2, %db : !w, !w, !w, !b
}

// The dgrad that feeds the bias's gradient makes no window with it.
// CHECK-LABEL: func @scaled_bias(
// CHECK-NEXT:    moe.grouped_linear
// CHECK-NEXT:    moe.fused
// CHECK-NEXT:      moe.activation
// CHECK:           moe.grouped_wgrad
func.func @scaled_bias(%dy: !x, %x: !x, %w: !w, %s: !row, %g: !g) -> (!w, !b) {
  %dh = moe.grouped_linear %dy, transposed %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused wgrad and bias gradient}}
  %db = moe.activation (row %s, %dh) by %g : !g : (!row, !x) -> (group !b) {
  ^bb0(%scale: f32, %v: f32):
    %product = arith.mulf %scale, %v : f32
    moe.yield %product : f32
  }
  %dw = moe.grouped_wgrad %dh, %x by %g : !x, !x -> !w
  return %dw, %db : !w, !b
}

// CHECK-LABEL: func @other_sums
// CHECK-NOT:     moe.fused
func.func @other_sums(%dy: !x, %x: !x, %s: !row, %g: !g) -> (!w, !b, !b) {
  %dw = moe.grouped_wgrad %dy, %x by %g : !x, !x -> !w
  %0 = moe.activation (%dy, %x) by %g : !g : (!x, !x) -> (group !b) {
  ^bb0(%v: f32, %u: f32):
    %product = arith.mulf %v, %u : f32
    moe.yield %product : f32
  }
  %1 = moe.activation (%dy, row %s) by %g : !g : (!x, !row) -> (group !b) {
  ^bb0(%v: f32, %scale: f32):
    %sum = arith.addf %v, %scale : f32
    moe.yield %sum : f32
  }
  return %dw, %0, %1 : !w, !b, !b
}

// The row sum leaves the dgrad to the activation, although it comes first.
// CHECK-LABEL: func @reduction_of_a_shared_product
// CHECK-NEXT:    moe.fused
// CHECK-NEXT:      moe.grouped_linear
// CHECK-NEXT:      moe.activation {{.*}} -> tensor<?x256xbf16>
func.func @reduction_of_a_shared_product(%dy: !x, %w: !w, %b: !b, %g: !g) -> (!row, !x) {
  %d = moe.grouped_linear %dy, transposed %w by %g : !x, !w -> !x
  %ds = moe.activation (%d, group %b) by %g : !g : (!x, !b) -> (row !row) {
  ^bb0(%v: f32, %bias: f32):
    %product = arith.mulf %v, %bias : f32
    moe.yield %product : f32
  }
  // expected-remark @+1 {{fused linear -> activation for backend hopper}}
  %a = moe.activation relu(%d) by %g : !g : (!x) -> !x
  return %ds, %a : !row, !x
}

// Linears of different inputs are different GEMMs. Of the two, the one that
// need not be stored takes the epilogue.
// CHECK-LABEL: func @two_inputs(
// CHECK-NEXT:    moe.grouped_linear %arg0
// CHECK-NEXT:    moe.fused
// CHECK-NEXT:      moe.grouped_linear %arg1
func.func @two_inputs(%x: !x, %z: !x, %w: !w, %g: !g) -> (!x, !x) {
  %gate = moe.grouped_linear %x, %w by %g : !x, !w -> !x loc("gate")
  %up = moe.grouped_linear %z, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation for backend hopper; moe.grouped_linear 'gate' reads another input}}
  %a = moe.activation swiglu(%gate, %up) by %g : !g : (!x, !x) -> !x
  return %a, %gate : !x, !x
}

// A wgrad ignores dead rows, so the activation needs no groups of its own.
// CHECK-LABEL: func @feeds_a_wgrad
// CHECK-NEXT:    moe.fused
func.func @feeds_a_wgrad(%dy: !x, %x: !x, %w: !w, %g: !g) -> !w {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation}}
  %a = moe.activation relu(%h) : (!x) -> !x
  %dw = moe.grouped_wgrad %dy, %a by %g : !x, !x -> !w
  return %dw : !w
}

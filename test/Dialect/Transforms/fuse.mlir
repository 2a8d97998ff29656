// RUN: moe-opt %s --moe-fuse='target=sm_90a strict=true' --verify-diagnostics -o %t
// RUN: FileCheck %s < %t

// A second run changes nothing and says nothing.
// RUN: moe-opt %t --moe-fuse='strict=true' --verify-diagnostics | diff - %t

!x = tensor<?x256xbf16>
!h = tensor<?x512xbf16>
!w1 = tensor<4x512x256xbf16>
!w = tensor<4x256x256xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>

// CHECK: module attributes {moe.target = #moe.target<arch = "sm_90a", shared_memory = 232448, features = ["tma", "wgmma"]>}

// CHECK-LABEL: func @window
// CHECK-NEXT:    %[[Y:.*]] = moe.fused "hopper" -> tensor<?x256xbf16> {
// CHECK-NEXT:      %[[H:.*]] = moe.grouped_linear %arg0, %arg1
// CHECK-NEXT:      %[[A:.*]] = moe.activation (pair %[[H]], row
// CHECK:           %[[OUT:.*]] = moe.grouped_linear %[[A]], transposed %arg2
// CHECK-NEXT:      moe.yield %[[OUT]] :
// CHECK-NEXT:    }
// CHECK-NEXT:    return %[[Y]]
func.func @window(%x: !x, %w1: !w1, %w2: !w, %b1: tensor<4x512xbf16>,
                  %b2: tensor<4x256xbf16>, %s: !row, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w1 by %g bias %b1 : !x, !w1 -> !h
  // expected-remark @+1 {{fused linear -> activation -> linear for backend hopper}}
  %a = moe.activation swiglu(pair %h, row %s) by %g : !g interleave 32 : (!h, !row) -> !x
  %y = moe.grouped_linear %a, transposed %w2 by %g bias %b2 scaled_by %s : !row : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: func @gate_and_up_as_two_linears
// CHECK-NEXT:    moe.fused "hopper" -> tensor<?x256xbf16> {
// CHECK-NEXT:      %[[GATE:.*]] = moe.grouped_linear
// CHECK-NEXT:      %[[UP:.*]] = moe.grouped_linear
// CHECK-NEXT:      moe.activation (%[[GATE]], %[[UP]])
func.func @gate_and_up_as_two_linears(%x: !x, %wg: !w, %wu: !w, %w2: !w, %g: !g) -> !x {
  %gate = moe.grouped_linear %x, %wg by %g : !x, !w -> !x
  %up = moe.grouped_linear %x, %wu by %g : !x, !w -> !x
  // expected-remark @+1 {{fused 2 linears -> activation -> linear}}
  %a = moe.activation geglu(%gate, %up) by %g : !g : (!x, !x) -> !x
  %y = moe.grouped_linear %a, %w2 by %g : !x, !w -> !x
  return %y : !x
}

// With either linear alone, the epilogue would load one matrix too many.
// CHECK-LABEL: func @two_linears_fit_only_together
func.func @two_linears_fit_only_together(%x: !x, %wg: !w, %wu: !w, %p: !x, %q: !x, %r: !x, %g: !g) -> !x {
  %gate = moe.grouped_linear %x, %wg by %g : !x, !w -> !x
  %up = moe.grouped_linear %x, %wu by %g : !x, !w -> !x
  // expected-remark @+1 {{fused 2 linears -> activation for}}
  %a = moe.activation (%gate, %up, %p, %q, %r) by %g : !g : (!x, !x, !x, !x, !x) -> !x {
  ^bb0(%0: f32, %1: f32, %2: f32, %3: f32, %4: f32):
    %5 = math.fma %0, %1, %2 : f32
    %6 = math.fma %5, %3, %4 : f32
    moe.yield %6 : f32
  }
  return %a : !x
}

// dgrad, the derivative of a scaled gate * up, dgrad.
// CHECK-LABEL: func @backward
// CHECK-NEXT:    %[[R:.*]]:4 = moe.fused "hopper"
// CHECK-NEXT:      moe.grouped_linear
// CHECK-NEXT:      %[[D:.*]]:3 = moe.activation
// CHECK:           %[[DX:.*]] = moe.grouped_linear %[[D]]#0, transposed
// CHECK-NEXT:      moe.yield %[[D]]#0, %[[D]]#1, %[[D]]#2, %[[DX]] :
// CHECK:         return %[[R]]#3, %[[R]]#0, %[[R]]#1, %[[R]]#2
func.func @backward(%dy: !x, %h: !h, %w1: !w1, %w2: !w, %s: !row, %g: !g) -> (!x, !h, !x, !row) {
  %da = moe.grouped_linear %dy, transposed %w2 by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation -> linear}}
  %dh, %a, %ds = moe.activation (pair %h, row %s, %da) by %g : !g
      : (!h, !row, !x) -> (pair !h, !x, row !row) {
  ^bb0(%gate: f32, %up: f32, %scale: f32, %grad: f32):
    %d = arith.mulf %grad, %scale : f32
    %dgate = arith.mulf %d, %up : f32
    %dup = arith.mulf %d, %gate : f32
    %value = arith.mulf %gate, %up : f32
    %scaled = arith.mulf %value, %scale : f32
    %dscale = arith.mulf %value, %grad : f32
    moe.yield %dgate, %dup, %scaled, %dscale : f32, f32, f32, f32
  }
  %dx = moe.grouped_linear %dh, transposed %w1 by %g : !h, !w1 -> !x
  return %dx, %dh, %a, %ds : !x, !h, !x, !row
}

// CHECK-LABEL: func @two_consumers
func.func @two_consumers(%x: !x, %w: !w, %u: !w, %v: !w, %g: !g) -> (!x, !x) {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation -> 2 linears}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %u by %g : !x, !w -> !x
  %z = moe.grouped_linear %a, %v by %g : !x, !w -> !x
  return %y, %z : !x, !x
}

// The middle linear takes the second activation as its epilogue.
// CHECK-LABEL: func @chain
// CHECK-NEXT:    %[[A:.*]] = moe.fused
// CHECK:         moe.fused
// CHECK-NEXT:      moe.grouped_linear %[[A]]
// CHECK-NEXT:      moe.activation
func.func @chain(%x: !x, %w: !w, %g: !g) -> !x {
  %0 = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation for}}
  %1 = moe.activation relu(%0) by %g : !g : (!x) -> !x
  %2 = moe.grouped_linear %1, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation -> linear for}}
  %3 = moe.activation silu(%2) by %g : !g : (!x) -> !x
  %4 = moe.grouped_linear %3, %w by %g : !x, !w -> !x
  return %4 : !x
}

// Nothing sees the dead rows, where the fused kernel writes zeros.
// CHECK-LABEL: func @activation_without_groups
// CHECK-NEXT:    moe.fused
func.func @activation_without_groups(%x: !x, %w: !w, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation -> linear}}
  %a = moe.activation gelu(%h) : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  return %y : !x
}

// No grouped linear feeds the activation, so there is no window to report.
// CHECK-LABEL: func @no_window
// CHECK-NOT:     moe.fused
func.func @no_window(%h: !h, %w: !w, %g: !g) -> !x {
  %a = moe.activation swiglu(pair %h) by %g : !g : (!h) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  return %y : !x
}

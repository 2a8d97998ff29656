// Each way in which a gather folds, and the launches that remain.

// DEFINE: %{fuse} = --moe-fuse='target=sm_90a strict=true fold-gathers=always'
// RUN: moe-opt %s %{fuse} --verify-diagnostics -o %t
// RUN: moe-opt %t %{fuse} 2> /dev/null | diff - %t
// RUN: FileCheck %s --check-prefix=IR < %t
// RUN: moe-opt %t --moe-split-launches | FileCheck %s --implicit-check-not=moe_launch.call

// The CPU has no loads to fold into.
// RUN: moe-opt %s --moe-fuse='target=cpu' -o /dev/null 2>&1 | not grep 'remark: .*gather'

!x = tensor<?x256xbf16>
!w = tensor<4x256x256xbf16>
!ids = tensor<?x2xi64>
!row = tensor<?xf32>
!g = !moe.groups<4>
!r = !moe.routing<2>
!qx = !moe.quantized<?x256, fp8_1x128>
!qrow = !moe.quantized<?x256, fp8_row>
!qw = !moe.quantized<4x256x256, fp8_128x128>
!tx = !moe.quantized<?x256, <f8E4M3FN, block = [128, 1]>, token_major 4>
!whole = !moe.quantized<?x256, fp8_tensor>
!whole_t = !moe.quantized<?x256, fp8_tensor, token_major 4>

// What uses the groups before the weights are gathered moves after both.
// CHECK:       kernel @route{{.*}} type=i64 top_k=2 inputs=row:f32"
// CHECK-LABEL: func @weights(
// CHECK:         %[[R:.*]]:3 = moe_launch.call @route{{.*}} (%arg0, %arg1)
// CHECK-NEXT:    %[[Y:.*]] = moe_launch.call @linear{{.*}} (%[[R]]#0, %arg2, %arg3)
// CHECK-NEXT:    return %[[Y]], %[[R]]#2
func.func @weights(%ids: !ids, %weights: tensor<?x2xf32>, %x: !x, %w: !w) -> (!x, !row) {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{folded the gather into moe.route at {{[0-9]+}}:12}}
  %s = moe.gather %weights by %r : !r : tensor<?x2xf32> -> !row
  return %y, %s : !x, !row
}

// Both products of one kernel share the loads. The second linear gathers nothing.
// CHECK:       kernel @linear_activation{{.*}} top_k=2 gathered=input {{.*}} products=xw,xw
// CHECK-NOT:   gathered
// CHECK-LABEL: func @window(
// CHECK:         %[[A:.*]] = moe_launch.call @linear_activation{{.*}} (%arg4, %arg5, %arg0, %arg1, %arg2)
// CHECK-NEXT:    moe_launch.call @linear{{.*}} (%arg4, %[[A]], %arg3)
func.func @window(%x: !x, %gate: !w, %up: !w, %down: !w, %g: !g, %r: !r) -> !x {
  // expected-remark-re @+1 {{folded the gather into moe.grouped_linear at {{[0-9:]+$}}}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  %0 = moe.grouped_linear %xs, %gate by %g : !x, !w -> !x
  %1 = moe.grouped_linear %xs, %up by %g : !x, !w -> !x
  // expected-remark @+1 {{fused 2 linears -> activation -> linear}}
  %a = moe.activation swiglu(%0, %1) by %g : !g : (!x, !x) -> !x
  %y = moe.grouped_linear %a, %down by %g : !x, !w -> !x
  return %y : !x
}

// Each user gets a gather of its own.
// IR-LABEL: func @three_users(
// IR-NEXT:    moe.fused "hopper"
// IR-NEXT:      %[[XS:.*]] = moe.gather %arg0
// IR-NEXT:      moe.grouped_linear %[[XS]],
// IR:         moe.fused "hopper"
// IR-NEXT:      %[[XS:.*]] = moe.gather %arg0
// IR-NEXT:      moe.grouped_wgrad %[[XS]], %arg1
// IR:         moe.fused "hopper"
// IR-NEXT:      %[[XS:.*]] = moe.gather %arg0
// IR-NEXT:      moe.grouped_wgrad %arg1, %[[XS]]
// CHECK:       kernel @linear{{.*}} gathered=input
// CHECK:       kernel @wgrad{{.*}} gathered=gradient
// CHECK:       kernel @wgrad{{.*}} gathered=input
// CHECK-LABEL: func @three_users(
// CHECK:         moe_launch.call @linear{{.*}} (%arg3, %arg4, %arg0, %arg2)
// CHECK-NEXT:    moe_launch.call @wgrad{{.*}} (%arg3, %arg4, %arg0, %arg1)
// CHECK-NEXT:    moe_launch.call @wgrad{{.*}} (%arg3, %arg4, %arg1, %arg0)
func.func @three_users(%x: !x, %other: !x, %w: !w, %g: !g, %r: !r) -> (!x, !w, !w) {
  // expected-remark-re @+1 {{folded the gather into moe.grouped_linear at {{.*}} and moe.grouped_wgrad at {{.*}} and moe.grouped_wgrad at}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  %y = moe.grouped_linear %xs, %w by %g : !x, !w -> !x
  %0 = moe.grouped_wgrad %xs, %other by %g : !x, !x -> !w
  %1 = moe.grouped_wgrad %other, %xs by %g : !x, !x -> !w
  return %y, %0, %1 : !x, !w, !w
}

// The bias's gradient sums the tiles that the wgrad has gathered.
// CHECK:       kernel @wgrad{{.*}} gathered=gradient {{.*}} results=each:bf16,column:bf16
// CHECK-LABEL: func @bias_gradient(
// CHECK:         moe_launch.call @wgrad{{.*}} (%arg2, %arg3, %arg0, %arg1)
func.func @bias_gradient(%dy: !x, %a: !x, %g: !g, %r: !r) -> (!w, tensor<4x256xbf16>) {
  // expected-remark @+1 {{folded the gather into moe.grouped_wgrad}}
  %rows = moe.gather %dy by %r : !r : !x -> !x
  // expected-remark @+1 {{fused wgrad and bias gradient}}
  %db = moe.activation (%rows) by %g : !g : (!x) -> (group tensor<4x256xbf16>) {
  ^bb0(%v: f32):
    moe.yield %v : f32
  }
  %dw = moe.grouped_wgrad %rows, %a by %g : !x, !x -> !w
  return %dw, %db : !w, tensor<4x256xbf16>
}

// These quantizers stay below the gather, since their results are returned.
// CHECK:       kernel @quantize{{.*}} gathered=input
// CHECK-LABEL: func @quantizers(
// CHECK:         :4 = moe_launch.call @quantize{{.*}} (%arg1, %arg2, %arg0)
func.func @quantizers(%x: !x, %g: !g, %r: !r) -> (!qx, !tx) {
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  // expected-remark @+1 {{fused 2 quantizers of one value}}
  %q = moe.quantize %xs by %g : !g : !x -> !qx
  %t = moe.quantize %xs by %g : !g : !x -> !tx
  return %q, %t : !qx, !tx
}

// Codes and scales are gathered alike. Without groups, the routing comes first.
// CHECK-LABEL: func @conversions(
// CHECK:         moe_launch.call @dequantize{{.*}} (%arg5, %arg0, %arg1)
// CHECK-NEXT:    moe_launch.call @relayout{{.*}} (%arg4, %arg5, %arg2, %arg3)
func.func @conversions(%q: !qx, %p: !whole, %g: !g, %r: !r) -> (!x, !whole_t) {
  // expected-remark @+1 {{folded the gather into moe.dequantize}}
  %qs = moe.gather %q by %r : !r : !qx -> !qx
  %x = moe.dequantize %qs : !qx -> !x
  // expected-remark @+1 {{folded the gather into moe.relayout}}
  %ps = moe.gather %p by %r : !r : !whole -> !whole
  %t = moe.relayout %ps by %g : !g : !whole -> !whole_t
  return %x, %t : !x, !whole_t
}

// The quantizer runs on the tokens, with its bound and without groups.
// CHECK-LABEL: func @hoisted(
// CHECK-DAG:     %[[TOKENS:.*]] = arith.constant 3 : index
// CHECK-DAG:     %[[ROWS:.*]] = arith.constant 6 : index
// CHECK:         %[[Q:.*]]:2 = moe_launch.call @quantize{{.*}} rows %[[TOKENS]] (%arg0, %arg3) {{.*}} -> (tensor<3x256xf8E4M3FN>, tensor<3x1xf32>)
// CHECK-NEXT:    moe_launch.call @linear{{.*}} rows %[[ROWS]] (%arg4, %arg5, %[[Q]]#0, %[[Q]]#1, %arg1, %arg2)
func.func @hoisted(%x: tensor<3x256xbf16>, %w: !qw, %bound: tensor<1xf32>, %g: !g, %r: !r) -> tensor<6x256xbf16> {
  // expected-remark @+1 {{folded the gather into moe.grouped_linear}}
  %xs = moe.gather %x by %r : !r : tensor<3x256xbf16> -> tensor<6x256xbf16>
  // expected-remark @+1 {{moved the quantize above its gather}}
  %q = moe.quantize %xs by %g : !g bound %bound : tensor<6x256xbf16> -> !moe.quantized<6x256, fp8_row>
  %y = moe.grouped_linear %q, %w by %g : !moe.quantized<6x256, fp8_row>, !qw -> tensor<6x256xbf16>
  return %y : tensor<6x256xbf16>
}

// Above the gather it meets the activation that makes the tokens. The copy
// along the rows stays below.
// CHECK-LABEL: func @hoisted_into_activation(
// CHECK:         %[[A:.*]]:3 = moe_launch.call @activation_quantize{{.*}} (%arg0)
// CHECK-NEXT:    moe_launch.call @quantize{{.*}} (%arg3, %arg4, %[[A]]#0)
// CHECK-NEXT:    moe_launch.call @linear{{.*}} (%arg3, %arg4, %[[A]]#1, %[[A]]#2, %arg1, %arg2)
func.func @hoisted_into_activation(%h: !x, %w: !qw, %g: !g, %r: !r) -> (!x, !tx) {
  // expected-remark @+1 {{fused activation -> quantize}}
  %x = moe.activation relu(%h) : (!x) -> !x
  // expected-remark @+2 {{folded the gather into moe.grouped_linear}}
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  // expected-remark @+1 {{moved the quantize above its gather}}
  %q = moe.quantize %xs : !x -> !qx
  %t = moe.quantize %xs by %g : !g : !x -> !tx
  %y = moe.grouped_linear %q, %w by %g : !qx, !qw -> !x
  return %y, %t : !x, !tx
}

// A quantizer stays below if its blocks span rows, if its scales are given by
// row, or if it clears rows that the linear reads.
// CHECK-LABEL: func @not_hoisted(
// CHECK-COUNT-3: moe_launch.call @quantize{{.*}} (%arg{{[45]}}, %arg6, %arg0
// CHECK-COUNT-3: moe_launch.call @linear
func.func @not_hoisted(%x: !x, %w: !qw, %scale: tensor<?x1xf32>, %g: !g, %other: !g, %r: !r) -> (!x, !x, !x) {
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %x0 = moe.gather %x by %r : !r : !x -> !x
  %q0 = moe.quantize %x0 by %g : !g : !x -> !whole
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %x1 = moe.gather %x by %r : !r : !x -> !x
  %q1 = moe.quantize %x1 by %g : !g scale %scale : tensor<?x1xf32> : !x -> !qrow
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %x2 = moe.gather %x by %r : !r : !x -> !x
  %q2 = moe.quantize %x2 by %other : !g : !x -> !qx
  %y0 = moe.grouped_linear %q0, %w by %g : !whole, !qw -> !x
  %y1 = moe.grouped_linear %q1, %w by %g : !qrow, !qw -> !x
  %y2 = moe.grouped_linear %q2, %w by %g : !qx, !qw -> !x
  return %y0, %y1, %y2 : !x, !x, !x
}

// Each reason for which a gather stays a kernel. Strict fusion accepts them all.

// DEFINE: %{fuse} = --moe-fuse='target=sm_90a strict=true fold-gathers=always'
// RUN: moe-opt %s %{fuse} --verify-diagnostics -o %t
// RUN: moe-opt %t %{fuse} 2> /dev/null | diff - %t
// RUN: moe-opt %t --moe-split-launches 2> /dev/null | FileCheck %s

// RUN: moe-opt %s --moe-fuse='target=sm_90a strict=true only=wide' -o /dev/null \
// RUN:   --remarks-filter=moe-fuse --remark-format=yaml --remarks-output-file=%t.yaml
// RUN: FileCheck %s --check-prefix=AUTO < %t.yaml
// AUTO: --- !Analysis
// AUTO: not folded: moe.grouped_linear at {{.*}} stays apart because a separate gather is faster at these widths

// RUN: moe-opt %s --moe-fuse='target=sm_90a only=wide fold-gathers=never' -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NEVER
// NEVER: remark: not folded: folding is turned off

!x = tensor<?x256xbf16>
!w = tensor<4x256x256xbf16>
!ids = tensor<?x2xi32>
!slots = tensor<?x2xf32>
!row = tensor<?xf32>
!g = !moe.groups<4>
!r = !moe.routing<2>

// CHECK-LABEL: func @wide(
// CHECK-NOT:     call @gather
// CHECK:         return
func.func @wide(%x: tensor<?x8192xbf16>, %w: tensor<4x65536x8192xbf16>, %g: !g, %r: !r) -> tensor<?x65536xbf16> {
  // expected-remark @+1 {{folded the gather}}
  %xs = moe.gather %x by %r : !r : tensor<?x8192xbf16> -> tensor<?x8192xbf16>
  %y = moe.grouped_linear %xs, %w by %g : tensor<?x8192xbf16>, tensor<4x65536x8192xbf16> -> tensor<?x65536xbf16>
  return %y : tensor<?x65536xbf16>
}

// The linear could take it, but reads the rows that are in memory anyway.
// CHECK-LABEL: func @returned(
// CHECK:         %[[XS:.*]] = moe_launch.call @gather
// CHECK-NEXT:    moe_launch.call @linear{{.*}} (%arg2, %[[XS]], %arg1)
func.func @returned(%x: !x, %w: !w, %g: !g, %r: !r) -> (!x, !x) {
  // expected-remark-re @+1 {{not folded: func.return at {{.*}} because it needs the rows in memory}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  %y = moe.grouped_linear %xs, %w by %g : !x, !w -> !x
  return %y, %xs : !x, !x
}

func.func @other_users(%x: !x, %h: !x, %w: !w, %g: !g, %r: !r) -> (!x, !x, !x) {
  // expected-remark-re @+1 {{not folded: moe.activation at {{.*}} because only the matrices of a GEMM and the input of a conversion can be gathered}}
  %0 = moe.gather %x by %r : !r : !x -> !x
  %a = moe.activation relu(%0) by %g : !g : (!x) -> !x
  // expected-remark-re @+1 {{not folded: moe.combine at {{.*}} because only the matrices}}
  %1 = moe.gather %x by %r : !r : !x -> !x
  %c = moe.combine %1 by %r : !r : !x -> !x
  // expected-remark-re @+1 {{not folded: moe.activation at {{.*}} because only the matrices}}
  %2 = moe.gather %x by %r : !r : !x -> !x
  %gate = moe.grouped_linear %h, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation}}
  %b = moe.activation swiglu(%gate, %2) by %g : !g : (!x, !x) -> !x
  return %a, %c, %b : !x, !x, !x
}

func.func @read_twice(%x: !x, %w: !w, %g: !g, %r: !r) -> (!x, !w) {
  // expected-remark-re @+1 {{not folded: moe.grouped_linear at {{.*}} because it reads those rows as a second operand too}}
  %0 = moe.gather %x by %r : !r : !x -> !x
  %gate = moe.grouped_linear %0, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation}}
  %a = moe.activation swiglu(%gate, %0) by %g : !g : (!x, !x) -> !x
  // expected-remark-re @+1 {{not folded: moe.grouped_wgrad at {{.*}} because it reads those rows as a second operand too}}
  %1 = moe.gather %x by %r : !r : !x -> !x
  %dw = moe.grouped_wgrad %1, %1 by %g : !x, !x -> !w
  return %a, %dw : !x, !w
}

// CHECK-LABEL: func @both_operands(
// CHECK:         %[[XS:.*]] = moe_launch.call @gather{{.*}} (%arg3, %arg1)
// CHECK-NEXT:    moe_launch.call @wgrad{{.*}} (%arg2, %arg3, %arg0, %[[XS]])
func.func @both_operands(%dy: !x, %x: !x, %g: !g, %r: !r) -> !w {
  // expected-remark @+1 {{folded the gather into moe.grouped_wgrad}}
  %0 = moe.gather %dy by %r : !r : !x -> !x
  // expected-remark-re @+1 {{not folded: moe.grouped_wgrad at {{.*}} because it gathers already}}
  %1 = moe.gather %x by %r : !r : !x -> !x
  %dw = moe.grouped_wgrad %0, %1 by %g : !x, !x -> !w
  return %dw : !w
}

func.func @as_scale(%scales: tensor<?x1xf32>, %x: !x, %g: !g, %r: !r) -> !moe.quantized<?x256, fp8_row> {
  // expected-remark-re @+1 {{not folded: moe.quantize at {{.*}} because its scale or bound comes from the same kernel}}
  %s = moe.gather %scales by %r : !r : tensor<?x1xf32> -> tensor<?x1xf32>
  %q = moe.quantize %x by %g : !g scale %s : tensor<?x1xf32> : !x -> !moe.quantized<?x256, fp8_row>
  return %q : !moe.quantized<?x256, fp8_row>
}

func.func @masked(%x: !x, %w: !w, %g: !moe.groups<4, masked>, %r: !r) -> !x {
  // expected-remark-re @+1 {{not folded: moe.grouped_linear at {{.*}} because {{.*}}masked}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  %y = moe.grouped_linear %xs, %w by masked %g : !x, !w -> !x
  return %y : !x
}

// Hopper takes no width of 100. So the quantizer stays below, and gathers.
!odd = tensor<?x100xbf16>
!qodd = !moe.quantized<?x100, fp8_row>
!qw = !moe.quantized<4x256x100, fp8_row>
func.func @portable(%x: !odd, %w: tensor<4x256x100xbf16>, %qw: !qw, %g: !g, %r: !r) -> (!x, !x) {
  // expected-remark-re @+1 {{not folded: moe.grouped_linear at {{.*}} because {{.*}}GEMMs gather}}
  %0 = moe.gather %x by %r : !r : !odd -> !odd
  %y = moe.grouped_linear %0, %w by %g : !odd, tensor<4x256x100xbf16> -> !x
  // expected-remark @+1 {{folded the gather into moe.quantize}}
  %1 = moe.gather %x by %r : !r : !odd -> !odd
  %q = moe.quantize %1 by %g : !g : !odd -> !qodd
  %z = moe.grouped_linear %q, %qw by %g : !qodd, !qw -> !x
  return %y, %z : !x, !x
}

// CHECK-LABEL: func @two_by_slot(
// CHECK:         %[[R:.*]]:3 = moe_launch.call @route
// CHECK-NEXT:    moe_launch.call @gather{{.*}} (%[[R]]#1, %arg2)
func.func @two_by_slot(%ids: !ids, %a: !slots, %b: !slots) -> (!row, !row) {
  %g, %r = moe.route %ids : !ids -> !g, !r
  // expected-remark @+1 {{folded the gather into moe.route}}
  %0 = moe.gather %a by %r : !r : !slots -> !row
  // expected-remark-re @+1 {{not folded: moe.route at {{.*}} because it gathers already}}
  %1 = moe.gather %b by %r : !r : !slots -> !row
  return %0, %1 : !row, !row
}

func.func @needs_the_route(%ids: !ids, %a: !row) -> !row {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %slots = moe.combine %a by %r : !r : !row -> !slots
  // expected-remark-re @+1 {{not folded: moe.route at {{.*}} because the gather's input is not ready before it}}
  %0 = moe.gather %slots by %r : !r : !slots -> !row
  return %0 : !row
}

// CHECK-LABEL: func @fused_earlier(
// CHECK:         %[[XS:.*]] = moe_launch.call @gather
// CHECK-NEXT:    moe_launch.call @linear_activation{{.*}} (%arg2, %[[XS]], %arg1)
func.func @fused_earlier(%x: !x, %w: !w, %g: !g, %r: !r) -> !x {
  // expected-remark-re @+1 {{not folded: moe.grouped_linear at {{.*}} because it is fused for backend portable}}
  %xs = moe.gather %x by %r : !r : !x -> !x
  %0 = moe.fused "portable" -> !x {
    %h = moe.grouped_linear %xs, %w by %g : !x, !w -> !x
    %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
    moe.yield %a : !x
  }
  return %0 : !x
}

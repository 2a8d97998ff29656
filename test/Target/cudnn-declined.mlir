// What cuDNN takes on a target that declares all its features, and each reason
// for which it leaves a GEMM or an activation to our own kernels.

// RUN: moe-opt %s --moe-fuse='backend=cudnn' --moe-split-launches='backend=cudnn' --moe-emit-kernels \
// RUN:   --verify-diagnostics | FileCheck %s
//
// RUN: moe-opt %s --moe-to-cuda 2> /dev/null | FileCheck %s --check-prefix=AUTO --implicit-check-not=backend=cudnn
// AUTO: kind=linear
//
// RUN: moe-opt %s --moe-to-cuda='backend=cudnn precise-math=true fuse-only=epilogue' -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=PRECISE
// PRECISE: remark: not fused: {{.*}} cuDNN may approximate 'math.tanh', but the math is precise

!g = !moe.groups<4>
!x = tensor<?x256xbf16>
!w = tensor<4x256x256xbf16>
!row = tensor<?xf32>
!columns = tensor<4x256xbf16>
!rows = !moe.quantized<?x256, fp8_row>
!blocks = !moe.quantized<?x256, fp8_1x128>
!panels = !moe.quantized<?x256, fp8_tensor, token_major 4>
!qw = !moe.quantized<4x256x256, fp8_row>
!narrow = !moe.quantized<?x24, fp8_row>
!narrow_w = !moe.quantized<4x256x24, fp8_row>
!apart = tensor<4x256x256xbf16, #moe.per_expert>

module attributes {moe.target = #moe.target<arch = "sm_90a", features = [
    "tma", "wgmma", "cudnn", "cudnn-epilogue", "cudnn-fp8", "cudnn-wgrad", "cudnn-version-9.22.0"]>} {

// CHECK:       @linear_activation {{.*}} backend=cudnn
// CHECK-NEXT:    tanh
// CHECK-NEXT:    mul
// CHECK-LABEL: func @epilogue
func.func @epilogue(%x: !x, %w: !w, %s: !row, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @+1 {{fused linear -> activation for backend cudnn}}
  %a = moe.activation (%h, row %s) by %g : !g : (!x, !row) -> !x {
  ^bb0(%v: f32, %scale: f32):
    %t = math.tanh %v : f32
    %product = arith.mulf %t, %scale : f32
    moe.yield %product : f32
  }
  return %a : !x
}

// CHECK:       @linear{{.*}} backend=cudnn {{.*}}formats=e4m3
// CHECK:       @wgrad{{.*}} backend=cudnn
// CHECK-LABEL: func @fp8_and_wgrad
func.func @fp8_and_wgrad(%q: !rows, %w: !qw, %x: !x, %g: !g) -> (!x, !w) {
  %y = moe.grouped_linear %q, %w by %g : !rows, !qw -> !x
  %dw = moe.grouped_wgrad %y, %x by %g : !x, !x -> !w
  return %y, %dw : !x, !w
}

// CHECK-NOT:   backend=cudnn
// CHECK-LABEL: func @linears
func.func @linears(%x: !x, %w: !w, %apart: !apart, %blocks: !blocks, %panels: !panels, %qw: !qw,
    %x32: tensor<?x8xf32>, %w32: tensor<4x8x8xf32>, %odd: tensor<4x7x256xbf16>, %g: !g) -> !x {
  // expected-remark @+1 {{backend hopper runs moe.grouped_linear, since cudnn declines: cuDNN has no engine for a transposed weight}}
  %0 = moe.grouped_linear %x, transposed %w by %g : !x, !w -> !x
  // expected-remark @+1 {{cudnn declines: cuDNN needs all experts in one tensor}}
  %1 = moe.grouped_linear %x, %apart by %g : !x, !apart -> !x
  // expected-remark @+1 {{cudnn declines: cuDNN takes no scales that vary along the contracted axis}}
  %2 = moe.grouped_linear %blocks, %qw by %g : !blocks, !qw -> !x
  // expected-remark @+1 {{cudnn declines: cuDNN takes only row-major quantized operands}}
  %3 = moe.grouped_linear %panels, %qw by %g : !panels, !qw -> !x
  // expected-remark-re @+1 {{backend portable runs moe.grouped_linear, since cudnn declines: {{.*}}got f32; hopper declines: {{.*}}got f32}}
  %4 = moe.grouped_linear %x32, %w32 by %g : tensor<?x8xf32>, tensor<4x8x8xf32> -> tensor<?x8xf32>
  // expected-remark @+1 {{cudnn declines: the output width must be a multiple of 8 for cuDNN, got 7}}
  %5 = moe.grouped_linear %x, %odd by %g : !x, tensor<4x7x256xbf16> -> tensor<?x7xbf16>
  return %0 : !x
}

// CHECK-NOT:   backend=cudnn
// CHECK-LABEL: func @input_widths
func.func @input_widths(%x: tensor<?x100xbf16>, %w: tensor<4x256x100xbf16>, %q: !narrow, %qw: !narrow_w,
    %g: !g) -> (!x, !x) {
  // expected-remark @+1 {{cudnn declines: the input width must be a multiple of 8 for cuDNN, got 100}}
  %0 = moe.grouped_linear %x, %w by %g : tensor<?x100xbf16>, tensor<4x256x100xbf16> -> !x
  // expected-remark @+1 {{a quantized input's width must be a multiple of 16 for cuDNN, got 24; hopper declines: a quantized input's width must be a multiple of 16 for TMA}}
  %1 = moe.grouped_linear %q, %qw by %g : !narrow, !narrow_w -> !x
  return %0, %1 : !x, !x
}

// CHECK-NOT:   backend=cudnn
// CHECK-LABEL: func @wgrads
func.func @wgrads(%x: !x, %w: !w, %panels: !panels, %g: !g, %one: !moe.groups<1>) -> !w {
  // expected-remark @+1 {{backend hopper runs moe.grouped_wgrad, since cudnn declines: cuDNN's backward op cannot add into a gradient}}
  %0 = moe.grouped_wgrad %x, %x by %g into %w : !x, !x -> !w
  // expected-remark @+1 {{cuDNN's backward op yields bf16 like its operands, not f32}}
  %1 = moe.grouped_wgrad %x, %x by %g : !x, !x -> tensor<4x256x256xf32>
  // expected-remark @+1 {{cuDNN's backward op takes no quantized operands}}
  %2 = moe.grouped_wgrad %panels, %panels by %g : !panels, !panels -> !w
  // expected-remark @+1 {{cuDNN's backward op needs at least 2 experts}}
  %3 = moe.grouped_wgrad %x, %x by %one : !x, !x -> tensor<1x256x256xbf16>
  return %0 : !w
}

// cuDNN keeps the linear, and the activation is a kernel of ours.
// CHECK:       @linear{{.*}} backend=cudnn
// CHECK-LABEL: func @pair
// CHECK:         call @linear
// CHECK-NEXT:    call @activation
func.func @pair(%x: !x, %w: !w, %g: !g) -> tensor<?x128xbf16> {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} cannot join or split gate and up}}
  %a = moe.activation swiglu(pair %h) by %g : !g : (!x) -> tensor<?x128xbf16>
  return %a : tensor<?x128xbf16>
}

func.func @two_linears(%x: !x, %w: !w, %v: !w, %g: !g) -> !x {
  %gate = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %up = moe.grouped_linear %x, %v by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} cuDNN's epilogue reads no matrix but the linear's result}}
  %a = moe.activation reglu(%gate, %up) by %g : !g : (!x, !x) -> !x
  return %a : !x
}

func.func @bias(%x: !x, %w: !w, %b: !columns, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g bias %b : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} cannot apply each expert's bias}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  return %a : !x
}

func.func @scales_by_feature(%q: !rows, %w: !qw, %g: !g) -> !x {
  %h = moe.grouped_linear %q, %w by %g : !rows, !qw -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} cannot apply each expert's scales by output feature}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  return %a : !x
}

func.func @ignores_the_linear(%x: !x, %w: !w, %s: !row, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} result 0 does not depend on the linear}}
  %a = moe.activation (%h, row %s) by %g : !g : (!x, !row) -> !x {
  ^bb0(%v: f32, %scale: f32):
    moe.yield %scale : f32
  }
  return %a : !x
}

func.func @wider_result(%x: !x, %w: !w, %g: !g) -> tensor<?x256xf32> {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} must be bf16 like the linear's, got f32}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> tensor<?x256xf32>
  return %a : tensor<?x256xf32>
}

func.func @row_sum(%x: !x, %w: !w, %g: !g) -> !row {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} cuDNN's epilogue yields no sums}}
  %a = moe.activation (%h) by %g : !g : (!x) -> (row !row) {
  ^bb0(%v: f32):
    moe.yield %v : f32
  }
  return %a : !row
}

func.func @by_column(%x: !x, %w: !w, %c: !columns, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} takes and yields no [experts, width] value}}
  %a = moe.activation (%h, group %c) by %g : !g : (!x, !columns) -> !x {
  ^bb0(%v: f32, %factor: f32):
    %product = arith.mulf %v, %factor : f32
    moe.yield %product : f32
  }
  return %a : !x
}

func.func @no_node(%x: !x, %w: !w, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{not fused: {{.*}} cuDNN has no pointwise node for 'math.expm1'}}
  %a = moe.activation (%h) by %g : !g : (!x) -> !x {
  ^bb0(%v: f32):
    %e = math.expm1 %v : f32
    moe.yield %e : f32
  }
  return %a : !x
}

func.func @quantizer(%x: !x, %w: !w, %g: !g) -> !blocks {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark-re @+1 {{partly fused: {{.*}} cuDNN's epilogue neither quantizes nor dequantizes}}
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  %q = moe.quantize %a by %g : !g : !x -> !blocks
  return %q : !blocks
}

func.func @bias_gradient(%dy: !x, %g: !g) -> (!w, !columns) {
  %dw = moe.grouped_wgrad %dy, %dy by %g : !x, !x -> !w
  // expected-remark-re @+1 {{not fused: {{.*}} cuDNN's backward op yields only the weight's gradient}}
  %db = moe.activation (%dy) by %g : !g : (!x) -> (group !columns) {
  ^bb0(%v: f32):
    moe.yield %v : f32
  }
  return %dw, %db : !w, !columns
}

}

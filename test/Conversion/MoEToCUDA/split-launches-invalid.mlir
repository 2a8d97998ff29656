// RUN: moe-opt %s --moe-split-launches='target=sm_90a backend=hopper' --split-input-file --verify-diagnostics

!x = tensor<?x64xf32>
func.func @f32_linear(%x: !x, %w: tensor<4x64x64xf32>, %g: !moe.groups<4>) -> !x {
  // expected-error-re @+1 {{backend 'hopper' cannot run moe.grouped_linear: {{.*}}bf16 or f16, got f32}}
  %y = moe.grouped_linear %x, %w by %g : !x, tensor<4x64x64xf32> -> !x
  return %y : !x
}

// -----

!x = tensor<?x100xf16>
func.func @odd_width(%x: !x, %w: tensor<4x100x100xf16>, %g: !moe.groups<4>) -> !x {
  // expected-error @+1 {{must be a multiple of 8 for TMA, got 100}}
  %y = moe.grouped_linear %x, %w by %g : !x, tensor<4x100x100xf16> -> !x
  return %y : !x
}

// -----

!x = tensor<?x64xf16>
!w = tensor<4x64x64xf16>
func.func @fused_for_another_backend(%x: !x, %w: !w, %g: !moe.groups<4>) -> !x {
  // expected-error @+1 {{expected a window fused for backend 'hopper', but got 'cpu'}}
  %y = moe.fused "cpu" -> !x {
    %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    moe.yield %h : !x
  }
  return %y : !x
}

// -----

// Lowering does not trust a moe.fused: it asks what moe-fuse asks.
!x = tensor<?x64xf16>
!w = tensor<4x64x64xf16>
func.func @illegal_window(%x: !x, %w: !w, %g: !moe.groups<4>, %other: !moe.groups<4>) -> !x {
  %y = moe.fused "hopper" -> !x {
    %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    // expected-error @+1 {{the activation uses other groups than the rest}}
    %a = moe.activation relu(%h) by %other : !moe.groups<4> : (!x) -> !x
    moe.yield %a : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x128xbf16>
!w = tensor<4x128x128xbf16>
!g = !moe.groups<4>
func.func @other_groups(%x: !x, %w: !w, %g: !g, %other: !g) -> !x {
  %y = moe.fused "hopper" -> !x {
    %gate = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    %up = moe.grouped_linear %x, %w by %other : !x, !w -> !x
    // expected-error @+1 {{the linears use different groups}}
    %a = moe.activation swiglu(%gate, %up) : (!x, !x) -> !x
    moe.yield %a : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x128xbf16>
!w = tensor<4x128x128xbf16>
!g = !moe.groups<4>
func.func @other_input(%x: !x, %other: !x, %w: !w, %g: !g) -> !x {
  %y = moe.fused "hopper" -> !x {
    %gate = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    %up = moe.grouped_linear %other, %w by %g : !x, !w -> !x
    // expected-error @+1 {{the linears read different inputs}}
    %a = moe.activation swiglu(%gate, %up) : (!x, !x) -> !x
    moe.yield %a : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x128xbf16>
!w = tensor<4x128x128xbf16>
!g = !moe.groups<4>
!b = tensor<4x128xbf16>
func.func @sum_of_the_input(%dy: !x, %x: !x, %g: !g) -> (!w, !b) {
  %y:2 = moe.fused "hopper" -> !w, !b {
    // expected-error @+1 {{the activation is no bias gradient of the wgrad's 'gradient'}}
    %dw = moe.grouped_wgrad %dy, %x by %g : !x, !x -> !w
    %db = moe.activation (%x) by %g : !g : (!x) -> (group !b) {
    ^bb0(%v: f32):
      moe.yield %v : f32
    }
    moe.yield %dw, %db : !w, !b
  }
  return %y#0, %y#1 : !w, !b
}

// -----

!x = tensor<?x128xbf16>
!w = tensor<4x128x128xbf16>
!g = !moe.groups<4>
!b = tensor<4x128xbf16>
func.func @sum_by_other_groups(%dy: !x, %x: !x, %g: !g, %other: !g) -> (!w, !b) {
  %y:2 = moe.fused "hopper" -> !w, !b {
    // expected-error @+1 {{the wgrad and the activation use different groups}}
    %dw = moe.grouped_wgrad %dy, %x by %g : !x, !x -> !w
    %db = moe.activation (%dy) by %other : !g : (!x) -> (group !b) {
    ^bb0(%v: f32):
      moe.yield %v : f32
    }
    moe.yield %dw, %db : !w, !b
  }
  return %y#0, %y#1 : !w, !b
}

// -----

!x = tensor<?x128xbf16>
!q = !moe.quantized<?x128, fp8_1x128>
func.func @masked_and_quantized(%x: !x, %ids: tensor<?xi32>, %old: !x) -> !q {
  %y = moe.fused "hopper" -> !q {
    // expected-error @+1 {{a masked activation fuses with nothing}}
    %a = moe.activation relu(%x) where %ids : tensor<?xi32> in [0, 3] into %old : (!x) -> !x
    %q = moe.quantize %a : !x -> !q
    moe.yield %q : !q
  }
  return %y : !q
}

// -----

!x = tensor<?x128xbf16>
!w = tensor<4x128x128xbf16>
!g = !moe.groups<4>
!packed = !moe.quantized<4x128x128, mxfp4>
func.func @one_stored_weight(%x: !x, %stored: !packed, %w: !w, %g: !g) -> !x {
  %computed = moe.quantize %w : !w -> !packed
  %y = moe.fused "hopper" -> !x {
    %gate = moe.grouped_linear %x, %stored by %g : !x, !packed -> !x
    %up = moe.grouped_linear %x, %computed by %g : !x, !packed -> !x
    // expected-error @+1 {{only one of the weights can be decoded in the kernel}}
    %a = moe.activation swiglu(%gate, %up) : (!x, !x) -> !x
    moe.yield %a : !x
  }
  return %y : !x
}

// -----

func.func @returns_integers(%s: tensor<?xi32>) -> tensor<?xi32> {
  // expected-error @+1 {{result 0 is an argument, and the GPU can copy only a float vector, matrix or static stack, or a quantized value whose type has no groups, but got 'tensor<?xi32>'}}
  return %s : tensor<?xi32>
}

// -----

!x = tensor<2000000000x8xf16>
// expected-error @+1 {{expected at most 1073741824 rows, but got 2000000000}}
func.func @too_many_rows_to_copy(%x: !x) -> !x {
  return %x : !x
}

// -----

func.func private @helper()
func.func @calls() {
  // expected-error @+1 {{'func.call' op cannot be compiled: expected only moe ops in @calls}}
  call @helper() : () -> ()
  return
}

// -----

module {
  // expected-error @+1 {{'builtin.module' op cannot be compiled: expected only func.func in the module}}
  module {
    func.func @nested() {
      return
    }
  }
}

// -----

!q = !moe.quantized<?x256, fp8_tensor, token_major 4>
func.func @returns_panels(%q: !q) -> !q {
  // expected-error @+1 {{result 0 is an argument, and the GPU can copy only}}
  return %q : !q
}

// -----

!x = tensor<?x256xbf16>
!w = !moe.quantized<4x256x256, fp8_tensor>
func.func @mixed(%x: !x, %w: !w, %g: !moe.groups<4>) -> !x {
  // expected-error @+1 {{only one of its matrices is quantized with f32 scales; moe-assign-layouts dequantizes that one}}
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  return %y : !x
}

// -----

!x = !moe.quantized<?x256, <f8E4M3FN, block = [1, 32]>>
!w = !moe.quantized<4x256x256, fp8_tensor>
func.func @small_blocks(%x: !x, %w: !w, %g: !moe.groups<4>) -> tensor<?x256xbf16> {
  // expected-error @+1 {{backend 'hopper' cannot run moe.grouped_linear: blocks along the contracted axis must be whole or a multiple of 128, got 32}}
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}

// -----

!x = tensor<1x8xf32>
!q = !moe.quantized<1x8, fp8_row>
func.func @late_bound(%x: !x) -> !q {
  %r = moe.fused "hopper" -> !q {
    // expected-error @+1 {{it needs a value that its moe.fused computes only afterwards}}
    %a = moe.activation relu(%x) : (!x) -> !x
    %sum = moe.activation (%a) : (!x) -> (row tensor<1xf32>) {
    ^bb0(%v: f32):
      moe.yield %v : f32
    }
    %q = moe.quantize %a bound %sum : !x -> !q
    moe.yield %q : !q
  }
  return %r : !q
}

// RUN: moe-opt %s --moe-split-launches='target=sm_90a backend=hopper' --split-input-file --verify-diagnostics

// No kernel runs these windows. They are fused here, since moe-fuse would not.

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

// RUN: moe-opt %s --moe-split-launches='target=sm_90a' --split-input-file --verify-diagnostics

!x = tensor<?x64xf32>
func.func @f32_linear(%x: !x, %w: tensor<4x64x64xf32>, %g: !moe.groups<4>) -> !x {
  // expected-error-re @+1 {{no Hopper kernel can run moe.grouped_linear: {{.*}}bf16 or f16, got f32}}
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
    // expected-error @+1 {{the linear and the activation use different groups}}
    %a = moe.activation relu(%h) by %other : !moe.groups<4> : (!x) -> !x
    moe.yield %a : !x
  }
  return %y : !x
}

// -----

func.func @returns_a_vector(%s: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{result 0 is an argument, and the GPU can copy only a float matrix, but got 'tensor<?xf32>'}}
  return %s : tensor<?xf32>
}

// -----

!x = tensor<2000000000x8xf16>
// expected-error @+1 {{expected at most 1073741824 rows, but got 2000000000}}
func.func @too_many_rows(%x: !x) -> !x {
  %a = moe.activation relu(%x) : (!x) -> !x
  return %a : !x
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

// Differentiated windows. --strict asserts that both directions fuse.
//
// RUN: moe-run %s --device=cpu --differentiate --verify --strict --rows=70 | FileCheck %s
//
// On Hopper the functions take these launches. None but the forward's computes
// groups, and no dgrad that feeds an activation is kept.
// RUN: moe-opt %s --moe-differentiate --moe-fuse='target=sm_90a strict=true' \
// RUN:   --moe-split-launches 2> /dev/null | sed -E 's/(call @[a-z_]*[a-z])[_0-9]* .*/\1;/' > %t
// RUN: FileCheck %s --check-prefix=KERNELS < %t
// RUN: not grep 'transposed.*kept.*results=' %t

!x = tensor<?x72xbf16>
!h = tensor<?x272xbf16>
!a = tensor<?x136xbf16>
!w1 = tensor<4x272x72xbf16>
!half = tensor<4x136x72xbf16>
!w2 = tensor<4x72x136xbf16>
!b1 = tensor<4x272xbf16>
!b2 = tensor<4x72xbf16>
!row = tensor<?xf32>
!sizes = tensor<4xi64>

// CHECK-LABEL: @plain_forward
// CHECK:         saved.1: ok
// CHECK-LABEL: @plain_backward
// CHECK:         x.grad: ok: {{.*}} tolerance 2e-02{{$}}
// CHECK-NEXT:    w1.grad: ok
// CHECK-NEXT:    w2.grad: ok
// CHECK-NEXT:    scale.grad: ok
// CHECK-NEXT:    verified
// KERNELS-LABEL: func @plain_forward
// KERNELS:         call @groups;
// KERNELS-NEXT:    call @linear_activation;
// KERNELS-NEXT:    call @linear;
// KERNELS-NEXT:    return
// KERNELS-LABEL: func @plain_backward
// KERNELS-NEXT:    moe_launch.rows
// KERNELS-NEXT:    call @linear_activation;
// KERNELS-NEXT:    call @linear;
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    return
func.func @plain(%x: !x, %w1: !w1, %w2: !w2, %scale: !row, %sizes: !sizes) -> !x {
  %g = moe.groups sizes %sizes : !sizes
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  %a = moe.activation swiglu(pair %h, row %scale) : (!h, !row) -> !a
  %y = moe.grouped_linear %a, %w2 by %g : !a, !w2 -> !x
  return %y : !x
}

// CHECK-LABEL: @biased_backward
// CHECK:         b1.grad: ok
// CHECK:         verified
// KERNELS-LABEL: func @biased_backward
// KERNELS-NOT:     call @group
// KERNELS:         return
func.func @biased(%x: !x, %w1: !w1, %w2: !w2, %b1: !b1, %b2: !b2, %scale: !row,
    %sizes: !sizes) -> !x {
  %g = moe.groups sizes %sizes : !sizes
  %h = moe.grouped_linear %x, %w1 by %g bias %b1 : !x, !w1 -> !h
  %a = moe.activation clamped_qgeglu<limit = 1.5>(pair %h, row %scale) interleave 8
      : (!h, !row) -> !a
  %y = moe.grouped_linear %a, %w2 by %g bias %b2 scaled_by %scale : !row
      : !a, !w2 -> !x
  return %y : !x
}

// The sum of the two dgrads is the epilogue of one.
// CHECK-LABEL: @two_weights_backward
// CHECK:         verified
// KERNELS-LABEL: func @two_weights_backward
// KERNELS-NEXT:    moe_launch.rows
// KERNELS-NEXT:    call @linear_activation;
// KERNELS-NEXT:    call @linear;
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    call @linear_activation;
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    return
func.func @two_weights(%x: !x, %gate: !half, %up: !half, %w2: !w2, %sizes: !sizes) -> !x {
  %g = moe.groups sizes %sizes : !sizes
  %h0 = moe.grouped_linear %x, %gate by %g : !x, !half -> !a
  %h1 = moe.grouped_linear %x, %up by %g : !x, !half -> !a
  %a = moe.activation geglu(%h0, %h1) : (!a, !a) -> !a
  %y = moe.grouped_linear %a, %w2 by %g : !a, !w2 -> !x
  return %y : !x
}

// CHECK-LABEL: @only_scale_backward
// CHECK:         verified
// KERNELS-LABEL: func @only_scale_backward
// KERNELS-NEXT:    moe_launch.rows
// KERNELS-NEXT:    call @linear_activation;
// KERNELS-NEXT:    return
func.func @only_scale(%x: !x {moe.frozen}, %w1: !half {moe.frozen},
    %w2: !w2 {moe.frozen}, %scale: !row, %sizes: !sizes) -> !x {
  %g = moe.groups sizes %sizes : !sizes
  %h = moe.grouped_linear %x, %w1 by %g : !x, !half -> !a
  %a = moe.activation srelu(%h, row %scale) : (!a, !row) -> !a
  %y = moe.grouped_linear %a, %w2 by %g : !a, !w2 -> !x
  return %y : !x
}

// As a Megatron-style trainer has it, with the second weight transposed.
// CHECK-LABEL: @trainer_backward_weights
// CHECK:         w1.grad: f32[4, 272, 72]
// CHECK:         verified
// KERNELS-LABEL: func @trainer_backward(
// KERNELS-NEXT:    moe_launch.rows
// KERNELS-NEXT:    call @linear_activation;
// KERNELS-NEXT:    call @linear;
// KERNELS-NEXT:    return
// KERNELS-LABEL: func @trainer_backward_weights
// KERNELS-NEXT:    moe_launch.rows
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    call @wgrad;
// KERNELS-NEXT:    return
!apart1 = tensor<4x272x72xbf16, #moe.per_expert>
!apart2 = tensor<4x136x72xbf16, #moe.per_expert>
func.func @trainer(%x: !x,
    %w1: !apart1 {moe.grad_type = f32, moe.grad_accumulate, moe.grad_delayed},
    %w2: !apart2 {moe.grad_type = f32, moe.grad_accumulate, moe.grad_delayed},
    %b1: !b1 {moe.grad_delayed}, %scale: !row, %sizes: !sizes) -> !x {
  %g = moe.groups sizes %sizes : !sizes
  %h = moe.grouped_linear %x, %w1 by %g bias %b1 : !x, !apart1 -> !h
  %a = moe.activation swiglu(pair %h, row %scale) : (!h, !row) -> !a
  %y = moe.grouped_linear %a, transposed %w2 by %g : !a, !apart2 -> !x
  return %y : !x
}

// The first window's output gradient is a dgrad's result, with several users.
// CHECK-LABEL: @stacked_backward
// CHECK:         verified
func.func @stacked(%x: !x, %w1: !w1, %w2: !w2, %b2: !b2, %scale: !row,
    %w3: !half, %sizes: !sizes) -> !a {
  %g = moe.groups sizes %sizes : !sizes
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  %a = moe.activation swiglu(pair %h, row %scale) : (!h, !row) -> !a
  %y = moe.grouped_linear %a, %w2 by %g bias %b2 scaled_by %scale : !row
      : !a, !w2 -> !x
  %z = moe.grouped_linear %y, %w3 by %g : !x, !half -> !a
  %out = moe.activation silu(%z) by %g : !moe.groups<4> : (!a) -> !a
  return %out : !a
}

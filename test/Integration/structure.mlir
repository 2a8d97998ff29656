// Functions that are more, or less, than one window.
//
// RUN: moe-run %s --device=cpu --verify | FileCheck %s

!x = tensor<?x64xbf16>
!w = tensor<3x64x64xbf16>

func.func private @layer(%x: !x, %w: !w, %g: !moe.groups<3>) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %a = moe.activation silu(%h) : (!x) -> !x
  return %a : !x
}

// CHECK-LABEL: @calls
// CHECK: verified
func.func @calls(%x: !x, %w1: !w, %w2: !w, %w3: !w, %sizes: tensor<3xi32>) -> !x {
  %g = moe.groups sizes %sizes : tensor<3xi32>
  %0 = call @layer(%x, %w1, %g) : (!x, !w, !moe.groups<3>) -> !x
  %1 = call @layer(%0, %w2, %g) : (!x, !w, !moe.groups<3>) -> !x
  %y = moe.grouped_linear %1, %w3 by %g : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: @second_user
// CHECK: verified
func.func @second_user(%x: !x, %w1: !w, %w2: !w, %sizes: tensor<3xi32>)
    -> (!x, !x, !x) {
  %g = moe.groups sizes %sizes : tensor<3xi32>
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w -> !x
  %a = moe.activation gelu(%h) by %g : !moe.groups<3> : (!x) -> !x
  %y = moe.grouped_linear %a, %w2 by %g : !x, !w -> !x
  return %y, %h, %a : !x, !x, !x
}

// CHECK-LABEL: @two_groupings
// CHECK: verified
func.func @two_groupings(%x: !x, %w1: !w, %w2: !w, %sizes: tensor<3xi32>,
    %ends: tensor<3xi64>) -> !x {
  %first = moe.groups sizes %sizes : tensor<3xi32>
  %second = moe.groups ends %ends : tensor<3xi64>
  %h = moe.grouped_linear %x, %w1 by %first : !x, !w -> !x
  %a = moe.activation relu(%h) by %first : !moe.groups<3> : (!x) -> !x
  %y = moe.grouped_linear %a, %w2 by %second : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: @groups_in
// CHECK: verified
func.func @groups_in(%x: !x, %w: !w, %g: !moe.groups<3>) -> !x {
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: @groups_out
// CHECK: result1: i32[4, 2]
// CHECK: verified
func.func @groups_out(%x: !x, %w: !w, %sizes: tensor<3xi64>)
    -> (!x, !moe.groups<3>) {
  %g = moe.groups sizes %sizes : tensor<3xi64>
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  return %y, %g : !x, !moe.groups<3>
}

// CHECK-LABEL: @static_rows_one_group
// CHECK: result0: f16[130, 8]
// CHECK: verified
func.func @static_rows_one_group(%x: tensor<130x24xf16>, %w: tensor<1x8x24xf16>,
    %sizes: tensor<1xi64>) -> tensor<130x8xf16> {
  %g = moe.groups sizes %sizes : tensor<1xi64>
  %y = moe.grouped_linear %x, %w by %g
      : tensor<130x24xf16>, tensor<1x8x24xf16> -> tensor<130x8xf16>
  return %y : tensor<130x8xf16>
}

// CHECK-LABEL: @already_fused
// CHECK: verified
func.func @already_fused(%x: !x, %w: !w, %sizes: tensor<3xi32>) -> !x {
  %g = moe.groups sizes %sizes : tensor<3xi32>
  %y = moe.fused "hopper" -> !x {
    %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    %a = moe.activation relu(%h) by %g : !moe.groups<3> : (!x) -> !x
    moe.yield %a : !x
  }
  return %y : !x
}

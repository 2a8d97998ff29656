// Each named activation, alone and without groups.
//
// RUN: moe-run %s --device=cpu --verify | FileCheck %s

!each = tensor<?x72xbf16>
!pair = tensor<?x144xbf16>
!row = tensor<?xf32>

// CHECK-LABEL: @swiglu{{$}}
// CHECK: verified
func.func @swiglu(%h: !pair, %scale: !row) -> !each {
  %a = moe.activation swiglu(pair %h, row %scale)
      : (!pair, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @clamped_swiglu{{$}}
// CHECK: verified
func.func @clamped_swiglu(%h: !pair, %scale: !row) -> !each {
  %a = moe.activation clamped_swiglu<limit = 1.5>(pair %h, row %scale)
      : (!pair, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @clamped_qgeglu{{$}}
// CHECK: verified
func.func @clamped_qgeglu(%h: !pair, %scale: !row) -> !each {
  %a = moe.activation clamped_qgeglu<limit = 1.5>(pair %h, row %scale)
      : (!pair, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @situglu{{$}}
// CHECK: verified
func.func @situglu(%h: !pair, %scale: !row) -> !each {
  %a = moe.activation situglu(pair %h, row %scale)
      : (!pair, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @geglu{{$}}
// CHECK: verified
func.func @geglu(%h: !pair, %scale: !row) -> !each {
  %a = moe.activation geglu(pair %h, row %scale)
      : (!pair, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @reglu{{$}}
// CHECK: verified
func.func @reglu(%h: !pair, %scale: !row) -> !each {
  %a = moe.activation reglu(pair %h, row %scale)
      : (!pair, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @srelu{{$}}
// CHECK: verified
func.func @srelu(%h: !each, %scale: !row) -> !each {
  %a = moe.activation srelu(%h, row %scale)
      : (!each, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @tanh_srelu{{$}}
// CHECK: verified
func.func @tanh_srelu(%h: !each, %scale: !row) -> !each {
  %a = moe.activation tanh_srelu<clamp_scale = 2.0>(%h, row %scale)
      : (!each, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @relu{{$}}
// CHECK: verified
func.func @relu(%h: !each, %scale: !row) -> !each {
  %a = moe.activation relu(%h, row %scale)
      : (!each, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @gelu{{$}}
// CHECK: verified
func.func @gelu(%h: !each, %scale: !row) -> !each {
  %a = moe.activation gelu(%h, row %scale)
      : (!each, !row) -> !each
  return %a : !each
}

// CHECK-LABEL: @silu{{$}}
// CHECK: verified
func.func @silu(%h: !each, %scale: !row) -> !each {
  %a = moe.activation silu(%h, row %scale)
      : (!each, !row) -> !each
  return %a : !each
}

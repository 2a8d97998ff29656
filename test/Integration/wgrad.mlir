// Every form of moe.grouped_wgrad, per-expert tensors, and width-1 activations.
// Widths are multiples of no tile.
//
// DEFINE: %{run} = moe-run %s --device=cpu --verify --strict
// RUN: %{run} --rows=150 | FileCheck %s
// RUN: %{run} --rows=150 --in-place --seed=1 | FileCheck %s
// RUN: %{run} --group-sizes=0,0,0,0 --rows=5 --fuse=false | FileCheck %s
// RUN: %{run} --rows=0 --in-place | FileCheck %s

!dy = tensor<?x136xbf16>
!x = tensor<?x328xbf16>
!dw = tensor<4x136x328xbf16>
!main = tensor<4x136x328xf32>
!apart = tensor<4x136x328xf32, #moe.per_expert>

// CHECK-LABEL: @plain
// CHECK: result0: ok: {{.*}} at [{{[0-3], [0-9]+, [0-9]+}}], tolerance 1e-02{{$}}
// CHECK-NEXT: verified
func.func @plain(%dy: !dy, %x: !x, %sizes: tensor<4xi64>) -> !dw {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %dw = moe.grouped_wgrad %dy, %x by %g : !dy, !x -> !dw
  return %dw : !dw
}

// CHECK-LABEL: @transposed_f16
// CHECK: verified
func.func @transposed_f16(%dy: tensor<?x264xf16>, %x: tensor<?x8xf16>,
    %g: !moe.groups<4>, %addend: tensor<4x8x264xf16>) -> tensor<4x8x264xf16> {
  %dw = moe.grouped_wgrad transposed %dy, %x by %g into %addend
      : tensor<?x264xf16>, tensor<?x8xf16> -> tensor<4x8x264xf16>
  return %dw : tensor<4x8x264xf16>
}

// CHECK-LABEL: @main_gradient
// CHECK: w.grad: ok: {{.*}} tolerance 2e-05{{$}}
// CHECK-NEXT: b.grad: ok: {{.*}} tolerance 2e-02{{$}}
// CHECK-NEXT: verified
func.func @main_gradient(%dy: !dy, %x: !x, %g: !moe.groups<4>, %main: !main)
    -> (!main {moe.name = "w.grad"}, tensor<4x136xbf16> {moe.name = "b.grad"}) {
  %dw = moe.grouped_wgrad %dy, %x by %g into %main : !dy, !x -> !main
  %db = moe.activation (%dy) by %g : !moe.groups<4>
      : (!dy) -> (group tensor<4x136xbf16>) {
  ^bb0(%d: f32):
    moe.yield %d : f32
  }
  return %dw, %db : !main, tensor<4x136xbf16>
}

// CHECK-LABEL: @scaled_bias
// CHECK: verified
func.func @scaled_bias(%dy: !dy, %x: !x, %scale: tensor<?xf32>,
    %g: !moe.groups<4>, %addend: tensor<4x328x136xbf16>)
    -> (tensor<4x136xf32>, tensor<4x328x136xbf16>) {
  %db = moe.activation (%dy, row %scale) by %g : !moe.groups<4>
      : (!dy, tensor<?xf32>) -> (group tensor<4x136xf32>) {
  ^bb0(%d: f32, %s: f32):
    %product = arith.mulf %s, %d : f32
    moe.yield %product : f32
  }
  %dw = moe.grouped_wgrad transposed %dy, %x by %g into %addend
      : !dy, !x -> tensor<4x328x136xbf16>
  return %db, %dw : tensor<4x136xf32>, tensor<4x328x136xbf16>
}

// A weight that is used twice.
// CHECK-LABEL: @chain
// CHECK: verified
func.func @chain(%dy: !dy, %x: !x, %dy2: !dy, %x2: !x, %g: !moe.groups<4>,
    %main: !main) -> !main {
  %first = moe.grouped_wgrad %dy, %x by %g into %main : !dy, !x -> !main
  %second = moe.grouped_wgrad %dy2, %x2 by %g into %first : !dy, !x -> !main
  return %second : !main
}

// Each addend is needed again, so none may be overwritten.
// CHECK-LABEL: @shared_addends
// CHECK: verified
func.func @shared_addends(%dy: !dy, %x: !x, %x2: !x, %g: !moe.groups<4>,
    %main: !main) -> (!main, !main, !main) {
  %a = moe.grouped_wgrad %dy, %x by %g into %main : !dy, !x -> !main
  %b = moe.grouped_wgrad %dy, %x2 by %g into %main : !dy, !x -> !main
  %c = moe.grouped_wgrad %dy, %x2 by %g into %a : !dy, !x -> !main
  return %a, %b, %c : !main, !main, !main
}

// CHECK-LABEL: @gradient_as_weight
// CHECK: verified
func.func @gradient_as_weight(%dy: !dy, %x: !x, %x2: !x, %g: !moe.groups<4>)
    -> !dy {
  %first = moe.grouped_wgrad %dy, %x by %g : !dy, !x -> !dw
  %w = moe.grouped_wgrad %dy, %x2 by %g into %first : !dy, !x -> !dw
  %y = moe.grouped_linear %x, %w by %g : !x, !dw -> !dy
  return %y : !dy
}

// CHECK-LABEL: @per_expert_gradients
// CHECK: verified
func.func @per_expert_gradients(%dy: !dy, %main: !apart, %x: !x,
    %g: !moe.groups<4>) -> (!apart, !dw, !apart, !apart) {
  %sum = moe.grouped_wgrad %dy, %x by %g into %main : !dy, !x -> !apart
  %stacked = moe.grouped_wgrad %dy, %x by %g : !dy, !x -> !dw
  %fresh = moe.grouped_wgrad %dy, %x by %g : !dy, !x -> !apart
  return %fresh, %stacked, %sum, %fresh : !apart, !dw, !apart, !apart
}

// CHECK-LABEL: @per_expert_weights
// CHECK: verified
func.func @per_expert_weights(%x: !x, %ends: tensor<4xi32>,
    %w1: tensor<4x272x328xbf16, #moe.per_expert>,
    %w2: tensor<4x136x328xbf16, #moe.per_expert>) -> (!x, !moe.groups<4>) {
  %g = moe.groups ends %ends : tensor<4xi32>
  %h = moe.grouped_linear %x, %w1 by %g
      : !x, tensor<4x272x328xbf16, #moe.per_expert> -> tensor<?x272xbf16>
  %a = moe.activation swiglu(pair %h) : (tensor<?x272xbf16>) -> !dy
  %y = moe.grouped_linear %a, transposed %w2 by %g
      : !dy, tensor<4x136x328xbf16, #moe.per_expert> -> !x
  return %y, %g : !x, !moe.groups<4>
}

// CHECK-LABEL: @width_one
// CHECK: verified
func.func @width_one(%a: tensor<?xf32>, %b: tensor<?xbf16>, %g: !moe.groups<4>)
    -> (tensor<?xf32>, tensor<?xf32>) {
  %sum, %bounded = moe.activation (row %a, row %b) by %g : !moe.groups<4>
      : (tensor<?xf32>, tensor<?xbf16>) -> (row tensor<?xf32>, row tensor<?xf32>) {
  ^bb0(%first: f32, %second: f32):
    %added = arith.addf %first, %second : f32
    %tanh = math.tanh %first : f32
    moe.yield %added, %tanh : f32, f32
  }
  return %sum, %bounded : tensor<?xf32>, tensor<?xf32>
}

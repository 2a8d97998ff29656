// The derivatives of gather and combine, and what a routed layer saves.
//
// RUN: moe-opt %s --moe-differentiate=keep-primal=false | FileCheck %s

!x = tensor<?x128xbf16>
!h = tensor<?x512xbf16>
!a = tensor<?x256xbf16>
!w1 = tensor<4x512x128xbf16>
!w2 = tensor<4x128x256xbf16>
!half = tensor<4x256x128xbf16>
!ids = tensor<?x2xi32>
!slots = tensor<?x2xbf16>
!row = tensor<?xbf16>
!g = !moe.groups<4>
!r = !moe.routing<2>
#block = #moe.recipe<fp8_block>

func.func private @experts(%x: !x, %w1: !w1, %w2: !w2, %ids: !ids, %weights: !slots) -> !x {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %xs = moe.gather %x by %r : !r : !x -> !x
  %s = moe.gather %weights by %r : !r : !slots -> !row
  %h = moe.grouped_linear %xs, %w1 by %g : !x, !w1 -> !h
  %a = moe.activation swiglu(pair %h, row %s) : (!h, !row) -> !a
  %y = moe.grouped_linear %a, %w2 by %g : !a, !w2 -> !x
  %o = moe.combine %y by %r : !r : !x -> !x
  return %o : !x
}

// Neither the gathered input nor the second linear's result is saved.
// CHECK-LABEL: func @layer_forward(
// CHECK:       return {{%.}}, %groups, %routing, {{%., %.}} : {{.*}}!moe.routing<2>, tensor<?xbf16>, tensor<?x512xbf16>{{$}}
// CHECK-LABEL: func @layer_backward(%arg0: tensor<?x128xbf16> {moe.name = "arg0"},
// CHECK-SAME:    %arg4: !moe.routing<2> {moe.name = "saved.1"},
// CHECK-SAME:    tensor<?x2xbf16> {moe.name = "arg4.grad"}) {
// CHECK-NEXT:  [[DY:%.*]] = moe.gather %arg7 by %arg4
// CHECK-NEXT:  [[DA:%.*]] = moe.grouped_linear dgrad [[DY]],
// CHECK-NEXT:  [[D:%.*]]:3 = moe.activation ([[DA]], pair %arg6, row %arg5)
// CHECK-DAG:   [[DXS:%.*]] = moe.grouped_linear dgrad [[D]]#0,
// CHECK-DAG:   [[XS:%.*]] = moe.gather %arg0 by %arg4
// CHECK-DAG:   [[DW1:%.*]] = moe.grouped_wgrad [[D]]#0, [[XS]] by
// CHECK-DAG:   [[DW2:%.*]] = moe.grouped_wgrad [[DY]], [[D]]#1 by
// CHECK-DAG:   [[DWEIGHTS:%.*]] = moe.combine [[D]]#2 by %arg4
// CHECK-DAG:   [[DX:%.*]] = moe.combine [[DXS]] by %arg4
// CHECK:       return [[DX]], [[DW1]], [[DW2]], [[DWEIGHTS]] :
func.func @layer(%x: !x, %w1: !w1, %w2: !w2, %ids: !ids, %weights: !slots) -> !x {
  %o = call @experts(%x, %w1, %w2, %ids, %weights) : (!x, !w1, !w2, !ids, !slots) -> !x
  return %o : !x
}

// CHECK-LABEL: func @delayed_backward(
// CHECK:       return {{.*}} : tensor<?x128xbf16>, tensor<?x2xbf16>, tensor<?x512xbf16>, tensor<?x256xbf16>{{$}}
// CHECK-LABEL: func @delayed_backward_weights(%arg0: tensor<?x128xbf16> {moe.name = "arg0"},
// CHECK-SAME:    %arg5: tensor<?x128xbf16> {moe.name = "result0.grad"})
// CHECK-NEXT:  [[XS:%.*]] = moe.gather %arg0
// CHECK-NEXT:  moe.grouped_wgrad %arg3, [[XS]]
// CHECK-NEXT:  [[DY:%.*]] = moe.gather %arg5
// CHECK-NEXT:  moe.grouped_wgrad [[DY]], %arg4
func.func @delayed(%x: !x, %w1: !w1 {moe.grad_delayed}, %w2: !w2 {moe.grad_delayed}, %ids: !ids,
                   %weights: !slots) -> !x {
  %o = call @experts(%x, %w1, %w2, %ids, %weights) : (!x, !w1, !w2, !ids, !slots) -> !x
  return %o : !x
}

// CHECK-LABEL: func @only_router_forward(
// CHECK:       return {{.*}}!moe.routing<2>, tensor<?x512xbf16>{{$}}
// CHECK-LABEL: func @only_router_backward(
// CHECK-NEXT:  moe.gather
// CHECK-NEXT:  moe.grouped_linear dgrad
// CHECK-NEXT:  [[DS:%.*]] = moe.activation {{.*}} -> row tensor<?xbf16> {
// CHECK:       }
// CHECK-NEXT:  moe.combine [[DS]]
// CHECK-NEXT:  return
func.func @only_router(%x: !x {moe.frozen}, %w1: !w1 {moe.frozen}, %w2: !w2 {moe.frozen},
                       %ids: !ids, %weights: !slots) -> !x {
  %o = call @experts(%x, %w1, %w2, %ids, %weights) : (!x, !w1, !w2, !ids, !slots) -> !x
  return %o : !x
}

// CHECK-LABEL: func @recipe_forward(
// CHECK-NOT:   token_major
// CHECK-LABEL: func @recipe_backward(
// CHECK-NEXT:  [[DY:%.*]] = moe.gather %arg7
// CHECK-NEXT:  moe.quantize [[DY]] {{.*}}fp8_1x128>
// CHECK-NEXT:  moe.quantize [[DY]] {{.*}}token_major 4>
// CHECK:       [[XS:%.*]] = moe.gather %arg0
// CHECK-NEXT:  [[XT:%.*]] = moe.quantize [[XS]] {{.*}}token_major 4>
// CHECK-NEXT:  moe.grouped_wgrad {{%.*}}, [[XT]]
func.func @recipe(%x: !x, %w1: !w1, %w2: !w2, %ids: !ids, %weights: !slots) -> !x
    attributes {moe.recipe = #block} {
  %o = call @experts(%x, %w1, %w2, %ids, %weights) : (!x, !w1, !w2, !ids, !slots) -> !x
  return %o : !x
}

// CHECK-LABEL: func @recipe_delayed_forward(
// CHECK-NOT:   !moe.quantized<?x128, {{[^{]*}}token_major
// CHECK-LABEL: func @recipe_delayed_backward_weights(
// CHECK-NEXT:  [[DY:%.*]] = moe.gather %arg5
// CHECK-NEXT:  [[DYT:%.*]] = moe.quantize [[DY]]
// CHECK-NEXT:  [[XS:%.*]] = moe.gather %arg0
// CHECK-NEXT:  [[XT:%.*]] = moe.quantize [[XS]]
// CHECK-NEXT:  moe.grouped_wgrad %arg3, [[XT]]
// CHECK-NEXT:  moe.grouped_wgrad [[DYT]], %arg4
func.func @recipe_delayed(%x: !x, %w1: !w1 {moe.grad_delayed}, %w2: !w2 {moe.grad_delayed},
                          %ids: !ids, %weights: !slots) -> !x attributes {moe.recipe = #block} {
  %o = call @experts(%x, %w1, %w2, %ids, %weights) : (!x, !w1, !w2, !ids, !slots) -> !x
  return %o : !x
}

// A computed source is saved. Two users share one gather, and one combine.
// CHECK-LABEL: func @gate_and_up_forward(
// CHECK:       [[T:%.*]] = moe.activation (%arg0)
// CHECK:       return {{.*}}%routing, [[T]] :
// CHECK-LABEL: func @gate_and_up_backward(
// CHECK-NEXT:  [[DX1:%.*]] = moe.grouped_linear dgrad
// CHECK-NEXT:  [[XS:%.*]] = moe.gather %arg5
// CHECK-NEXT:  moe.grouped_wgrad %arg7, [[XS]]
// CHECK-NEXT:  [[DX0:%.*]] = moe.grouped_linear dgrad
// CHECK-NEXT:  moe.grouped_wgrad %arg6, [[XS]]
// CHECK-NEXT:  [[SUM:%.*]] = moe.activation ([[DX0]], [[DX1]]) by
// CHECK:       moe.combine [[SUM]]
func.func @gate_and_up(%x: !x, %gate: !half, %up: !half, %ids: !ids) -> (!a, !a) {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %t = moe.activation relu(%x) : (!x) -> !x
  %xs = moe.gather %t by %r : !r : !x -> !x
  %0 = moe.grouped_linear %xs, %gate by %g : !x, !half -> !a
  %1 = moe.grouped_linear %xs, %up by %g : !x, !half -> !a
  return %0, %1 : !a, !a
}

!xq = !moe.quantized<?x128, fp8_1x128>
// CHECK-LABEL: func @quantized_input_forward(
// CHECK-SAME:    -> (tensor<?x256xbf16> {moe.name = "result0"}) {
// CHECK-NEXT:  [[XS:%.*]] = moe.gather %arg0
// CHECK-NEXT:  moe.quantize %arg1
// CHECK-NEXT:  moe.grouped_linear [[XS]],
// CHECK-LABEL: func @quantized_input_backward(
// CHECK:       [[XS:%.*]] = moe.gather %arg0
// CHECK-NEXT:  [[X:%.*]] = moe.dequantize [[XS]] {{.*}} -> tensor<?x128xf32>
// CHECK-NEXT:  [[XT:%.*]] = moe.quantize [[X]]
// CHECK-NEXT:  moe.grouped_wgrad {{%.*}}, [[XT]]
func.func @quantized_input(%x: !xq, %w: !half, %g: !g, %r: !r) -> !a
    attributes {moe.recipe = #block} {
  %xs = moe.gather %x by %r : !r : !xq -> !xq
  %y = moe.grouped_linear %xs, %w by %g : !xq, !half -> !a
  return %y : !a
}

// The wgrad's copy is rounded only once.
// CHECK-LABEL: func @quantized_tokens_backward(%arg0: tensor<?x128xbf16> {moe.name = "arg0"},
// CHECK:       [[DXS:%.*]] = moe.grouped_linear dgrad
// CHECK-NEXT:  [[XS:%.*]] = moe.gather %arg0
// CHECK-NEXT:  [[XT:%.*]] = moe.quantize [[XS]]
// CHECK-NEXT:  moe.grouped_wgrad {{%.*}}, [[XT]]
// CHECK-NEXT:  moe.combine [[DXS]]
func.func @quantized_tokens(%x: !x, %w: !half, %g: !g, %r: !r) -> !a
    attributes {moe.recipe = #block} {
  %q = moe.quantize %x : !x -> !xq
  %xs = moe.gather %q by %r : !r : !xq -> !xq
  %y = moe.grouped_linear %xs, %w by %g : !xq, !half -> !a
  return %y : !a
}

// Without a recipe too, the codes of gathered rows are made again.
// CHECK-LABEL: func @quantized_rows_forward(
// CHECK-SAME:    -> (tensor<?x256xbf16> {moe.name = "result0"}) {
// CHECK-LABEL: func @quantized_rows_backward(
// CHECK-NEXT:  moe.gather %arg0
// CHECK-NEXT:  moe.quantize
// CHECK-NEXT:  moe.dequantize
// CHECK-NEXT:  moe.grouped_wgrad
func.func @quantized_rows(%x: !x {moe.frozen}, %w: !half, %g: !g, %r: !r) -> !a {
  %xs = moe.gather %x by %r : !r : !x -> !x
  %q = moe.quantize %xs : !x -> !xq
  %y = moe.grouped_linear %q, %w by %g : !xq, !half -> !a
  return %y : !a
}

// CHECK-LABEL: func @mixed_terms_backward(
// CHECK:       [[SUM:%.*]] = moe.activation {{.*}} : (tensor<?x128xbf16>, tensor<?x128xf32>) -> tensor<?x128xf32>
// CHECK:       [[DX:%.*]] = moe.combine [[SUM]]
// CHECK-NEXT:  moe.activation ([[DX]]) : (tensor<?x128xf32>) -> tensor<?x128xbf16>
func.func @mixed_terms(%x: !x, %w: !half {moe.frozen}, %g: !g, %r: !r) -> (!a, tensor<?x128xf32>) {
  %q = moe.quantize %x : !x -> !xq
  %xs = moe.gather %q by %r : !r : !xq -> !xq
  %y = moe.grouped_linear %xs, %w by %g : !xq, !half -> !a
  %z = moe.dequantize %xs : !xq -> tensor<?x128xf32>
  return %y, %z : !a, tensor<?x128xf32>
}

// CHECK-LABEL: func @slots_backward(
// CHECK-NEXT:  moe.gather %arg1 by %arg0 : !moe.routing<2> : tensor<3x2xf32> -> tensor<6xf32>
func.func @slots(%s: tensor<6xf32>, %r: !r) -> tensor<3x2xf32> {
  %w = moe.combine %s by %r : !r : tensor<6xf32> -> tensor<3x2xf32>
  return %w : tensor<3x2xf32>
}

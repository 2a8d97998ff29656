// The routing ops alone. Nothing here may differ from the reference by a bit.
//
// DEFINE: %{run} = moe-run %s --device=cpu --verify
// RUN: %{run} --rows=45 | FileCheck %s
// RUN: %{run} --rows=0 | FileCheck %s

!r = !moe.routing<3>

// CHECK-LABEL: @route
// CHECK-COUNT-4: ok: error 0.0e+00, {{.*}} tolerance 0e+00
func.func @route(%ids: tensor<?x3xi32>, %x: tensor<?x7xf16>, %weights: tensor<?x3xbf16>)
    -> (!moe.groups<5>, !r, tensor<?x7xf16>, tensor<?xbf16>) {
  %g, %r = moe.route %ids : tensor<?x3xi32> -> !moe.groups<5>, !r
  %rows = moe.gather %x by %r : !r : tensor<?x7xf16> -> tensor<?x7xf16>
  %scale = moe.gather %weights by %r : !r : tensor<?x3xbf16> -> tensor<?xbf16>
  return %g, %r, %rows, %scale : !moe.groups<5>, !r, tensor<?x7xf16>, tensor<?xbf16>
}

// CHECK-LABEL: @combine
// CHECK-COUNT-3: ok: error 0.0e+00, {{.*}} tolerance 0e+00
func.func @combine(%y: tensor<?x72xbf16>, %z: tensor<?x5xf32>, %scale: tensor<?xf32>, %r: !r)
    -> (tensor<?x72xbf16>, tensor<?x5xf32>, tensor<?x3xf32>) {
  %0 = moe.combine %y by %r : !r : tensor<?x72xbf16> -> tensor<?x72xbf16>
  %1 = moe.combine %z by %r : !r : tensor<?x5xf32> -> tensor<?x5xf32>
  %2 = moe.combine %scale by %r : !r : tensor<?xf32> -> tensor<?x3xf32>
  return %0, %1, %2 : tensor<?x72xbf16>, tensor<?x5xf32>, tensor<?x3xf32>
}

!blocks = !moe.quantized<?x144, fp8_1x128>
!whole = !moe.quantized<?x20, fp8_tensor>

// CHECK-LABEL: @codes
// CHECK-COUNT-2: ok: 0 codes and 0 scales differ
func.func @codes(%a: !blocks, %b: !whole, %r: !r) -> (!blocks, !whole) {
  %0 = moe.gather %a by %r : !r : !blocks -> !blocks
  %1 = moe.gather %b by %r : !r : !whole -> !whole
  return %0, %1 : !blocks, !whole
}

// RUN: moe-opt %s --canonicalize | FileCheck %s

!ids = tensor<?x2xi32>
!x = tensor<?x8xf32>
!slots = tensor<?x2xf32>
!row = tensor<?xf32>
!r = !moe.routing<2>
!g = !moe.groups<4>

// A combine reads no dead row.
// CHECK-LABEL: @adopts_from_combine
// CHECK: moe.activation (%arg1) by %groups
func.func @adopts_from_combine(%ids: !ids, %y: !x) -> !x {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %a = moe.activation relu(%y) : (!x) -> !x
  %o = moe.combine %a by %r : !r : !x -> !x
  return %o : !x
}

// CHECK-LABEL: @adopts_through_fused
// CHECK: moe.activation (%arg1) by %0#1
func.func @adopts_through_fused(%ids: !ids, %y: !x) -> (!x, !g) {
  %0:2 = moe.fused "hopper" -> !r, !g {
    %g, %r = moe.route %ids : !ids -> !g, !r
    moe.yield %r, %g : !r, !g
  }
  %a = moe.activation relu(%y) : (!x) -> !x
  %o = moe.combine %a by %0#0 : !r : !x -> !x
  return %o, %0#1 : !x, !g
}

// Groups and a routing that are both arguments need not belong together, and
// tokens are in no group.
// CHECK-LABEL: @adopts_nothing
// CHECK: moe.activation (%arg2) :
// CHECK: moe.activation (%arg3) :
func.func @adopts_nothing(%g: !g, %r: !r, %y: !x, %x: !x, %ids: !ids) -> (!x, !x) {
  %a = moe.activation relu(%y) : (!x) -> !x
  %o = moe.combine %a by %r : !r : !x -> !x
  %made, %routed = moe.route %ids : !ids -> !g, !r
  %b = moe.activation relu(%x) : (!x) -> !x
  %rows = moe.gather %b by %routed : !r : !x -> !x
  return %o, %rows : !x, !x
}

// CHECK-LABEL: @slot_trip
// CHECK-NEXT: moe.route
// CHECK-NEXT: moe.activation (%arg2, row %arg1) by %groups
func.func @slot_trip(%ids: !ids, %s: !row, %y: !x) -> !x {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %slots = moe.combine %s by %r : !r : !row -> !slots
  %again = moe.gather %slots by %r : !r : !slots -> !row
  %a = moe.activation relu(%y, row %again) by %g : !g : (!x, !row) -> !x
  return %a : !x
}

// The caller sees the zeros of the dead rows, and a matrix is summed.
// CHECK-LABEL: @trips_that_stay
// CHECK-COUNT-2: moe.gather
func.func @trips_that_stay(%ids: !ids, %s: !row, %y: !slots) -> (!row, !slots) {
  %g, %r = moe.route %ids : !ids -> !g, !r
  %slots = moe.combine %s by %r : !r : !row -> !slots
  %again = moe.gather %slots by %r : !r : !slots -> !row
  %sums = moe.combine %y by %r : !r : !slots -> !slots
  %rows = moe.gather %sums by %r : !r : !slots -> !slots
  %a = moe.activation relu(%rows) by %g : !g : (!slots) -> !slots
  return %again, %a : !row, !slots
}

// Under masked groups too, an op adopts them only if no result shows it.
// CHECK-LABEL: @masked
// CHECK: moe.activation (%arg1) by %arg0 : !moe.groups<4, masked>
// CHECK: moe.activation (%arg1) :
func.func @masked(%g: !moe.groups<4, masked>, %x: !x, %w: tensor<4x8x8xf32>) -> (!x, !x, !x) {
  %a = moe.activation relu(%x) : (!x) -> !x
  %y = moe.grouped_linear %a, %w by masked %g : !x, tensor<4x8x8xf32> -> !x
  %b = moe.activation srelu(%x) : (!x) -> !x
  %z = moe.grouped_linear %b, %w by masked %g : !x, tensor<4x8x8xf32> -> !x
  return %y, %b, %z : !x, !x, !x
}

// No op that the pass makes reads or writes the dead rows of masked groups.
//
// RUN: moe-opt %s --moe-differentiate=keep-primal=false --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

!x = tensor<?x8xf32>
!w = tensor<2x8x8xf32>
!m = !moe.groups<2, masked>

// The sum has one term without groups, and the derivative after it had none.
// CHECK-LABEL: func @residual_backward(
// CHECK-SAME:    [[M:%arg[0-9]]]: !moe.groups<2, masked>
// CHECK-NEXT:  [[DA:%.*]] = moe.grouped_linear dgrad {{.*}} by masked [[M]]
// CHECK-NEXT:  [[SUM:%.*]] = moe.activation ([[DA]], %arg{{.}}) by [[M]]
// CHECK:       moe.activation ([[SUM]], %arg0) by [[M]]
func.func @residual(%x: !x, %w: !w {moe.frozen}, %m: !m) -> (!x, !x) {
  %a = moe.activation relu(%x) : (!x) -> !x
  %y = moe.grouped_linear %a, %w by masked %m : !x, !w -> !x
  return %y, %a : !x, !x
}

// CHECK-LABEL: func @zeros_backward(
// CHECK-NEXT:  moe.activation (%arg0) by %arg1 : !moe.groups<2, masked>
func.func @zeros(%x: !x, %w: !w {moe.frozen}, %m: !m) -> (!x {moe.frozen}) {
  %y = moe.grouped_linear %x, %w by masked %m : !x, !w -> !x
  return %y : !x
}

// A weight has no rows, so it may serve two masks.
// CHECK-LABEL: func @shared_weight_backward(
// CHECK-COUNT-2: moe.grouped_wgrad {{.*}} by masked
func.func @shared_weight(%x: !x, %z: !x, %w: !w, %m: !m, %n: !m) -> (!x, !x) {
  %0 = moe.grouped_linear %x, %w by masked %m : !x, !w -> !x
  %1 = moe.grouped_linear %z, %w by masked %n : !x, !w -> !x
  return %0, %1 : !x, !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<2x8x8xf32>

func.func @two_masks(%x: !x, %w: !w, %m: !moe.groups<2, masked>,
    // expected-note @below {{the masked groups}}
    %n: !moe.groups<2, masked>) -> (!x, !x) {
  // expected-error @below {{expected rows with masked groups to have only those, but they also have another '!moe.groups<2, masked>'}}
  %0 = moe.grouped_linear %x, %w by masked %m : !x, !w -> !x
  %1 = moe.grouped_linear %x, %w by masked %n : !x, !w -> !x
  return %0, %1 : !x, !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<2x8x8xf32>

// The combine would read what the dgrad leaves unwritten.
// expected-note @below {{the masked groups}}
func.func @gathered(%x: !x, %w: !w, %m: !moe.groups<2, masked>, %r: !moe.routing<2>) -> !x {
  // expected-error @below {{they also have another '!moe.routing<2>'}}
  %xs = moe.gather %x by %r : !moe.routing<2> : !x -> !x
  %y = moe.grouped_linear %xs, %w by masked %m : !x, !w -> !x
  return %y : !x
}

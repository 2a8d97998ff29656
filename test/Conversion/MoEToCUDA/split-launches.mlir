// RUN: moe-opt %s --moe-fuse='target=sm_90a' --moe-split-launches | moe-opt | FileCheck %s

!x = tensor<?x256xbf16>
!h = tensor<?x512xbf16>
!w1 = tensor<4x512x256xbf16>
!w = tensor<4x256x256xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>

// CHECK:       kernel @[[GROUPS:.*]] "kind=groups arch=sm_90a groups=4 type=i32 ends=true"
// CHECK-NEXT:  kernel @[[FIRST:.*]] "kind=linear arch=sm_90a groups=4 type=bf16 depth=256 width=256
// CHECK-SAME:    products=xw+bias inputs=pair:bf16,row:f32 results=each:bf16 interleave=32 tiling=
// CHECK:       kernel @[[SECOND:.*]] "kind=linear {{.*}}transposed{{.*}} products=xw+bias*f32+kept inputs=each:bf16 tiling={{[^"]*}}"{{$}}
// CHECK-NEXT:  func @window
// CHECK-NEXT:    %[[N:.*]] = moe_launch.rows %arg0
// CHECK-NEXT:    %[[G:.*]] = moe_launch.call @[[GROUPS]] rows %[[N]] (%arg6)
// CHECK-NEXT:    %[[A:.*]] = moe_launch.call @[[FIRST]] rows %[[N]] (%[[G]], %arg0, %arg1, %arg3, %arg5)
// CHECK-NEXT:    %[[Y:.*]] = moe_launch.call @[[SECOND]] rows %[[N]] (%[[G]], %[[A]], %arg2, %arg4, %arg5)
// CHECK-NEXT:    return %[[Y]]
func.func @window(%x: !x, %w1: !w1, %w2: !w, %b1: tensor<4x512xbf16>,
                  %b2: tensor<4x256xbf16>, %s: !row, %ends: tensor<4xi32>) -> !x {
  %g = moe.groups ends %ends : tensor<4xi32>
  %h = moe.grouped_linear %x, %w1 by %g bias %b1 : !x, !w1 -> !h
  %a = moe.activation swiglu(pair %h, row %s) by %g : !g interleave 32 : (!h, !row) -> !x
  %y = moe.grouped_linear %a, transposed %w2 by %g bias %b2 scaled_by %s : !row : !x, !w -> !x
  return %y : !x
}

// The product is the activation's last input, and becomes the kernel's first.
// CHECK:       kernel @[[K:.*]] "{{.*}} products=xw inputs=each:bf16,pair:bf16,row:f32 results=pair:bf16,row:f32 tiling={{[^"]*}}" {
// CHECK-NEXT:  ^bb0(%[[GRAD:.*]]: f32, %[[GATE:.*]]: f32, %[[UP:.*]]: f32, %[[SCALE:.*]]: f32):
// CHECK-NEXT:    %[[DGATE:.*]] = arith.subf %[[GRAD]], %[[UP]]
// CHECK-NEXT:    %[[DUP:.*]] = arith.subf %[[SCALE]], %[[GATE]]
// CHECK-NEXT:    moe_launch.yield %[[DGATE]], %[[DUP]], %[[GRAD]]
// CHECK:       func @backward
// CHECK:         moe_launch.call @[[K]] rows %{{.*}} (%arg4, %arg0, %arg2, %arg1, %arg3)
func.func @backward(%dy: !x, %h: !h, %w2: !w, %s: !row, %g: !g) -> (!h, !row) {
  %da = moe.grouped_linear %dy, transposed %w2 by %g : !x, !w -> !x
  %dh, %ds = moe.activation (pair %h, row %s, %da) by %g : !g
      : (!h, !row, !x) -> (pair !h, row !row) {
  ^bb0(%gate: f32, %up: f32, %scale: f32, %grad: f32):
    %dgate = arith.subf %grad, %up : f32
    %dup = arith.subf %scale, %gate : f32
    moe.yield %dgate, %dup, %grad : f32, f32, f32
  }
  return %dh, %ds : !h, !row
}

// Products follow the program's order here, and only %up is kept.
// CHECK:       kernel @[[K:.*]] "{{.*}} products=xw+kept,xw inputs=each:bf16,each:bf16 results=
// CHECK-NEXT:  ^bb0(%[[UP:.*]]: f32, %[[GATE:.*]]: f32):
// CHECK-NEXT:    arith.subf %[[GATE]], %[[UP]]
// CHECK:       func @two_products
// CHECK:         %[[R:.*]]:2 = moe_launch.call @[[K]] rows %{{.*}} (%arg3, %arg0, %arg2, %arg1)
// CHECK-NEXT:    return %[[R]]#1, %[[R]]#0
func.func @two_products(%x: !x, %wg: !w, %wu: !w, %g: !g) -> (!x, !x) {
  %up = moe.grouped_linear %x, %wu by %g : !x, !w -> !x
  %gate = moe.grouped_linear %x, %wg by %g : !x, !w -> !x
  %a = moe.activation (%gate, %up) by %g : !g : (!x, !x) -> !x {
  ^bb0(%0: f32, %1: f32):
    %2 = arith.subf %0, %1 : f32
    moe.yield %2 : f32
  }
  return %a, %up : !x, !x
}

// CHECK:       kernel @{{.*}} products=xw inputs=each:bf16 results=
// CHECK-NEXT:  ^bb0(%[[V:[^:]*]]: f32):
// CHECK-NEXT:    arith.mulf %[[V]], %[[V]]
// CHECK:       func @product_used_twice
func.func @product_used_twice(%x: !x, %w: !w, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %a = moe.activation (%h, %h) by %g : !g : (!x, !x) -> !x {
  ^bb0(%0: f32, %1: f32):
    %2 = arith.mulf %0, %1 : f32
    moe.yield %2 : f32
  }
  return %a : !x
}

// A declined window runs apart. Its f32 result asks for precise math.
// CHECK:       kernel @[[LINEAR:.*]] "kind=linear {{.*}} products=xw+kept
// CHECK-NEXT:  kernel @[[ACT:.*]] "kind=activation arch=sm_90a groups=4 width=256 inputs=each:bf16 results=each:f32 precise
// CHECK:       func @declined
// CHECK:         %[[H:.*]] = moe_launch.call @[[LINEAR]]
// CHECK-NEXT:    moe_launch.call @[[ACT]] rows %{{.*}} (%arg2, %[[H]])
func.func @declined(%x: !x, %w: !w, %g: !g) -> tensor<?x256xf32> {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %a = moe.activation gelu(%h) by %g : !g : (!x) -> tensor<?x256xf32>
  return %a : tensor<?x256xf32>
}

// So does an f32 sum of f32 terms.
// CHECK:       kernel {{.*}} inputs=each:f32 results=row:f32 precise
// CHECK:       func @exact_sum
func.func @exact_sum(%x: tensor<?x256xf32>) -> tensor<?xf32> {
  %sum = moe.activation (%x) : (tensor<?x256xf32>) -> (row tensor<?xf32>) {
  ^bb0(%0: f32):
    %1 = math.tanh %0 : f32
    moe.yield %1 : f32
  }
  return %sum : tensor<?xf32>
}

// An f32 sum of 16-bit terms does not.
// CHECK:       kernel @[[ACT:.*]] "kind=activation {{.*}} inputs=each:bf16,group:f32 results=each:bf16" {
// CHECK-NEXT:  ^bb0(%[[V:.*]]: f32, %{{.*}}: f32):
// CHECK-NEXT:    moe_launch.yield %[[V]]
// CHECK:       kernel @[[SUM:group_sum.*]] "kind=group_sum {{.*}} results=column:f32" {
// CHECK-NEXT:  ^bb0(%{{.*}}: f32, %[[E:.*]]: f32):
// CHECK-NEXT:    moe_launch.yield %[[E]]
// CHECK:       func @group_sum
// CHECK:         %[[A:.*]] = moe_launch.call @[[ACT]] rows %{{.*}} (%arg2, %arg0, %arg1)
// CHECK-NEXT:    %[[S:.*]] = moe_launch.call @[[SUM]] rows %{{.*}} (%arg2, %arg0, %arg1)
// CHECK-NEXT:    return %[[S]], %[[A]]
func.func @group_sum(%x: !x, %e: tensor<4xf32>, %g: !g) -> (tensor<4x256xf32>, !x) {
  %sum, %a = moe.activation (%x, group %e) by %g : !g
      : (!x, tensor<4xf32>) -> (group tensor<4x256xf32>, !x) {
  ^bb0(%v: f32, %ofGroup: f32):
    moe.yield %ofGroup, %v : f32, f32
  }
  return %sum, %a : tensor<4x256xf32>, !x
}

// CHECK:       kernel @[[COPY:.*]] "kind=activation arch=sm_90a width=7 inputs=each:f32 results=each:f32" {
// CHECK-NEXT:  ^bb0(%[[V:.*]]: f32):
// CHECK-NEXT:    moe_launch.yield %[[V]]
// CHECK:       func @returns_an_argument
// CHECK-NEXT:    %[[N:.*]] = arith.constant 5 : index
// CHECK-NEXT:    %[[R:.*]] = moe_launch.call @[[COPY]] rows %[[N]] (%arg0)
// CHECK-NEXT:    return %[[R]]
func.func @returns_an_argument(%x: tensor<5x7xf32>) -> tensor<5x7xf32> {
  return %x : tensor<5x7xf32>
}

// A matrix is copied, and anything else is computed again.
// CHECK:       func @returns_twice
// CHECK:         %[[G:.*]] = moe_launch.call @[[GROUPS:groups[_0-9]*]]
// CHECK-NEXT:    %[[Y:.*]] = moe_launch.call @linear
// CHECK-NEXT:    %[[Y2:.*]] = moe_launch.call @activation{{.*}} (%[[Y]])
// CHECK-NEXT:    %[[G2:.*]] = moe_launch.call @[[GROUPS]]
// CHECK-NEXT:    return %[[Y]], %[[Y2]], %[[G]], %[[G2]]
func.func @returns_twice(%x: !x, %w: !w, %sizes: tensor<4xi64>) -> (!x, !x, !g, !g) {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  return %y, %y, %g, %g : !x, !x, !g, !g
}

// What canonicalization leaves when the activation ignores one of its linears.
// CHECK:       func @linear_that_feeds_nothing
// CHECK:         %[[UP:.*]] = moe_launch.call @linear_{{[0-9]+}} rows %{{.*}} (%arg3, %arg0, %arg2)
// CHECK-NEXT:    %[[A:.*]] = moe_launch.call @linear_activation{{.*}} (%arg3, %arg0, %arg1)
// CHECK-NEXT:    return %[[UP]], %[[A]]
func.func @linear_that_feeds_nothing(%x: !x, %wg: !w, %wu: !w, %g: !g) -> (!x, !x) {
  %r:2 = moe.fused "hopper" -> !x, !x {
    %gate = moe.grouped_linear %x, %wg by %g : !x, !w -> !x
    %up = moe.grouped_linear %x, %wu by %g : !x, !w -> !x
    %a = moe.activation relu(%gate) by %g : !g : (!x) -> !x
    moe.yield %up, %a : !x, !x
  }
  return %r#0, %r#1 : !x, !x
}

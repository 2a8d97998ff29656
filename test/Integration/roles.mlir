// Every role, as an input and as a result.
//
// RUN: moe-run %s --device=cpu --verify | FileCheck %s
// RUN: moe-run %s --device=cpu --verify --group-sizes=0,0,0,0 --rows=5 | FileCheck %s

// CHECK-LABEL: @inputs
// CHECK: verified
func.func @inputs(%each: tensor<?x96xbf16>, %pair: tensor<?x192xf16>,
    %row: tensor<?xbf16>, %group: tensor<4xf32>, %column: tensor<4x96xf16>,
    %ends: tensor<4xi32>) -> tensor<?x96xf32> {
  %g = moe.groups ends %ends : tensor<4xi32>
  %y = moe.activation (%each, pair %pair, row %row, group %group, group %column)
      by %g : !moe.groups<4> interleave 3
      : (tensor<?x96xbf16>, tensor<?x192xf16>, tensor<?xbf16>, tensor<4xf32>,
         tensor<4x96xf16>) -> tensor<?x96xf32> {
  ^bb0(%e: f32, %gate: f32, %up: f32, %r: f32, %s: f32, %c: f32):
    %0 = math.fma %e, %gate, %up : f32
    %1 = math.fma %0, %r, %s : f32
    %2 = arith.subf %1, %c : f32
    moe.yield %2 : f32
  }
  return %y : tensor<?x96xf32>
}

// CHECK-LABEL: @results
// CHECK: verified
func.func @results(%x: tensor<?x37xf32>, %sizes: tensor<4xi32>)
    -> (tensor<?x37xbf16>, tensor<?x74xf16>, tensor<?xf32>, tensor<4x37xf32>) {
  %g = moe.groups sizes %sizes : tensor<4xi32>
  %y:4 = moe.activation (%x) by %g : !moe.groups<4>
      : (tensor<?x37xf32>) -> (tensor<?x37xbf16>, pair tensor<?x74xf16>,
                               row tensor<?xf32>, group tensor<4x37xf32>) {
  ^bb0(%v: f32):
    %square = arith.mulf %v, %v : f32
    %negated = arith.negf %v : f32
    %size = math.absf %v : f32
    moe.yield %v, %square, %negated, %size, %square : f32, f32, f32, f32, f32
  }
  return %y#0, %y#1, %y#2, %y#3
      : tensor<?x37xbf16>, tensor<?x74xf16>, tensor<?xf32>, tensor<4x37xf32>
}

// The shape of a backward pass: a GEMM feeds an activation that also reads a
// saved pair, and that yields a pair and a sum for each row.
// CHECK-LABEL: @derivative
// CHECK: verified
func.func @derivative(%dy: tensor<?x136xbf16>, %w2: tensor<4x136x320xbf16>,
    %h: tensor<?x640xbf16>, %scale: tensor<?xf32>, %sizes: tensor<4xi64>)
    -> (tensor<?x640xbf16>, tensor<?xf32>) {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %da = moe.grouped_linear %dy, transposed %w2 by %g
      : tensor<?x136xbf16>, tensor<4x136x320xbf16> -> tensor<?x320xbf16>
  %dh, %dscale = moe.activation (%da, pair %h, row %scale)
      by %g : !moe.groups<4> interleave 32
      : (tensor<?x320xbf16>, tensor<?x640xbf16>, tensor<?xf32>)
      -> (pair tensor<?x640xbf16>, row tensor<?xf32>) {
  ^bb0(%d: f32, %gate: f32, %up: f32, %s: f32):
    %ds = arith.mulf %d, %s : f32
    %dgate = arith.mulf %ds, %up : f32
    %dup = arith.mulf %ds, %gate : f32
    %value = arith.mulf %gate, %up : f32
    %share = arith.mulf %d, %value : f32
    moe.yield %dgate, %dup, %share : f32, f32, f32
  }
  return %dh, %dscale : tensor<?x640xbf16>, tensor<?xf32>
}

// RUN: moe-opt %s --split-input-file --moe-to-linalg | FileCheck %s

// The runtime checks the sizes against the rows of the tensor used with them.
// CHECK-LABEL: func.func @groups(
// CHECK-SAME:    -> (tensor<4x2xi32>, i32)
// CHECK:       %[[DIM:.*]] = tensor.dim %arg2
// CHECK:       %[[COUNT:.*]] = arith.constant 3 : i64
// CHECK:       %[[ARE_ENDS:.*]] = arith.constant 1 : i32
// CHECK:       %[[ROWS:.*]] = arith.index_cast %[[DIM]]
// CHECK:       %[[OUTCOME:.*]] = call @moefuse_rt_host_groups(%{{.*}}, %[[COUNT]], %[[ARE_ENDS]], %[[ROWS]],
// CHECK:       %[[SPANS:.*]] = bufferization.to_tensor
// CHECK:       %[[STATUS:.*]] = arith.select %{{.*}}, %[[OUTCOME]],
// CHECK:       return %[[SPANS]], %[[STATUS]]
func.func @groups(%ends: tensor<3xi32>, %unrelated: tensor<?xf32>, %x: tensor<?x8xf32>) -> !moe.groups<3> {
  %g = moe.groups ends %ends : tensor<3xi32>
  %a = moe.activation relu(%x) by %g : !moe.groups<3> : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %g : !moe.groups<3>
}

// -----

// A static row count holds for all tensors with the same groups, and groups
// that arrive as an argument are checked against it.
// CHECK-LABEL: func.func @static_rows(%arg0: tensor<4x2xi32>,
// CHECK:       %[[FIVE:.*]] = arith.constant 5 : index
// CHECK:       %[[ROWS:.*]] = arith.index_cast %[[FIVE]]
// CHECK:       call @moefuse_rt_host_groups({{.*}}, %[[ROWS]],
func.func @static_rows(%g: !moe.groups<3>, %x: tensor<?x8xf32>, %y: tensor<5x8xf32>) {
  %a = moe.activation relu(%x) by %g : !moe.groups<3> : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %b = moe.activation relu(%y) by %g : !moe.groups<3> : (tensor<5x8xf32>) -> tensor<5x8xf32>
  return
}

// -----

// 150 columns are two panels of 64 and one of 22. The bias joins the f32 sum.
// CHECK-LABEL: func.func @linear(
// CHECK:       %[[ZEROS:.*]] = linalg.fill {{.*}} -> tensor<?x150xbf16>
// CHECK:       scf.for {{.*}} iter_args(%{{.*}} = %[[ZEROS]])
// CHECK:         scf.if
// CHECK:           scf.for %{{.*}} to %c128 step %c64
// CHECK:             linalg.generic {{.*}} ins(%{{.*}} : tensor<64x37xbf16>) outs(%{{.*}} : tensor<37x64xf32>)
// CHECK:             iterator_types = ["parallel", "reduction", "parallel"]{{.*}} tensor<?x64xf32>)
// CHECK-NOT:         arith.truncf
// CHECK:             linalg.generic {{.*}} tensor<?x64xf32>, tensor<64xbf16>, tensor<?xf32>)
// CHECK-NEXT:        ^bb0(%[[SUM:.*]]: f32, %[[BIAS:.*]]: bf16, %[[SCALE:.*]]: f32, %out: bf16):
// CHECK-NEXT:          %[[WIDE:.*]] = arith.extf %[[BIAS]]
// CHECK-NEXT:          %[[SCALED:.*]] = arith.mulf %[[SCALE]], %[[WIDE]]
// CHECK-NEXT:          %[[TOTAL:.*]] = arith.addf %[[SUM]], %[[SCALED]]
// CHECK-NEXT:          arith.truncf %[[TOTAL]]
// CHECK:           tensor.extract_slice %{{.*}}[128, 0] [22, 37]
func.func @linear(%g: !moe.groups<3>, %x: tensor<?x37xbf16>, %w: tensor<3x150x37xbf16>,
                  %b: tensor<3x150xbf16>, %s: tensor<?xf32>) -> tensor<?x150xbf16> {
  %y = moe.grouped_linear %x, %w by %g bias %b scaled_by %s : tensor<?xf32>
      : tensor<?x37xbf16>, tensor<3x150x37xbf16> -> tensor<?x150xbf16>
  return %y : tensor<?x150xbf16>
}

// -----

// CHECK-DAG:   #[[READ:.*]] = affine_map<(d0, d1) -> (d0, (d1 floordiv 4) * 8 + d1 mod 4)>
// CHECK-DAG:   #[[MERGE:.*]] = affine_map<(d0, d1) -> (d0, (d1 floordiv 8) * 4 + d1 mod 4)>
// CHECK-LABEL: func.func @interleaved(
// CHECK-NOT:   scf.for
// CHECK:       %[[GATE:.*]] = tensor.extract_slice %arg0[0, 0] [%{{.*}}, 20]
// CHECK:       %[[UP:.*]] = tensor.extract_slice %arg0[0, 4] [%{{.*}}, 20]
// CHECK:       %[[GRIDS:.*]]:2 = linalg.generic {indexing_maps = [#[[READ]], #[[READ]], {{.*}} ins(%[[GATE]], %[[UP]] :
// CHECK:       linalg.generic {indexing_maps = [#[[MERGE]], #[[MERGE]], {{.*}} ins(%[[GRIDS]]#0, %[[GRIDS]]#1 :
func.func @interleaved(%h: tensor<?x24xf32>) -> tensor<?x24xf32> {
  %swapped = moe.activation (pair %h) interleave 4 : (tensor<?x24xf32>) -> pair tensor<?x24xf32> {
  ^bb0(%gate: f32, %up: f32):
    moe.yield %up, %gate : f32, f32
  }
  return %swapped : tensor<?x24xf32>
}

// -----

// Sums are formed in f32 and rounded once.
// CHECK-LABEL: func.func @sums(
// CHECK:       linalg.generic {{.*}} tensor<?x8xf16>, tensor<8xf32>, tensor<f32>) outs({{.*}} tensor<?x8xf32>, tensor<?x8xf32>)
// CHECK:       %[[ROWS:.*]] = linalg.generic {{.*}} ["parallel", "reduction"]{{.*}} tensor<?xf32>)
// CHECK:       linalg.generic {{.*}} ins(%[[ROWS]] {{.*}} tensor<?xf16>)
// CHECK:       %[[COLUMNS:.*]] = linalg.generic {{.*}} ["reduction", "parallel"]{{.*}} tensor<8xf32>)
// CHECK:       linalg.generic {{.*}} ins(%[[COLUMNS]] {{.*}} tensor<8xf16>)
func.func @sums(%g: !moe.groups<3>, %x: tensor<?x8xf16>, %c: tensor<3x8xf32>, %e: tensor<3xf32>)
    -> (tensor<?xf16>, tensor<3x8xf16>) {
  %r:2 = moe.activation (%x, group %c, group %e) by %g : !moe.groups<3>
      : (tensor<?x8xf16>, tensor<3x8xf32>, tensor<3xf32>) -> (row tensor<?xf16>, group tensor<3x8xf16>) {
  ^bb0(%in: f32, %column: f32, %group: f32):
    %0 = math.fma %in, %column, %group : f32
    moe.yield %0, %in : f32, f32
  }
  return %r#0, %r#1 : tensor<?xf16>, tensor<3x8xf16>
}

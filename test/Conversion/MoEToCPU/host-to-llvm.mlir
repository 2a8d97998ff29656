// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-host-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=unrealized_conversion_cast

// CHECK-LABEL: llvm.func @moefuse_read_workspace_size(%arg0: !llvm.ptr) -> i64
// CHECK-NEXT:    %[[BYTES:.*]] = llvm.mlir.constant(0 : i64)
// CHECK-NEXT:    llvm.return %[[BYTES]]
// CHECK-LABEL: llvm.func @moefuse_read(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr) -> i32
// CHECK:         llvm.getelementptr %arg0[0, 0] {{.*}} !llvm.struct<(ptr, array<4 x i64>, array<4 x i64>)>
// CHECK:         llvm.getelementptr %arg0[1, 0]
// CHECK:         llvm.getelementptr %arg0[1, 1, 1]
// CHECK:         llvm.getelementptr %arg0[1, 2, 0]
// CHECK:         llvm.mul {{.*}} : i64
// CHECK:         %[[VALUE:.*]] = llvm.load {{.*}} -> i32
// CHECK:         llvm.return %[[VALUE]]
func.func @read(%unused: memref<?xf32>, %table: memref<?x8xi32, strided<[?, 1]>>) -> i32 {
  %one = arith.constant 1 : index
  %value = memref.load %table[%one, %one] : memref<?x8xi32, strided<[?, 1]>>
  return %value : i32
}

// -----

// expected-error @+1 {{expects memrefs in and an i32 status out, as moe-bufferize-entries makes}}
func.func @not_bufferized(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

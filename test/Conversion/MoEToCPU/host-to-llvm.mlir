// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-host-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=unrealized_conversion_cast

// CHECK-LABEL: llvm.func @moefuse_read_workspace_size(%arg0: !llvm.ptr) -> i64
// CHECK-NEXT:    %[[BYTES:.*]] = llvm.mlir.constant(0 : i64)
// CHECK-NEXT:    llvm.return %[[BYTES]]
// CHECK-LABEL: llvm.func @moefuse_read(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr) -> i32
// CHECK:         llvm.getelementptr %arg0[1, 0] {{.*}} !llvm.struct<(ptr, array<4 x i64>, array<4 x i64>)>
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

// -----

// Equal loops share a function, and those that differ in a constant do not.

// CHECK:       llvm.func internal @moefuse.loop.0({{.*}}noinline
// CHECK:         llvm.mlir.constant(0.000000e+00 : f32)
// CHECK:       llvm.func internal @moefuse.loop.1(
// CHECK:         llvm.mlir.constant(-0.000000e+00 : f32)
// CHECK-NOT:   @moefuse.loop.2
// CHECK-LABEL: llvm.func @moefuse_fill(
// CHECK-COUNT-2: llvm.call @moefuse.loop.0(
// CHECK:         llvm.call @moefuse.loop.1(
func.func @fill(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<8xf32>) -> i32 {
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  %end = arith.constant 8 : index
  %zero = arith.constant 0.0 : f32
  %negative = arith.constant -0.0 : f32
  scf.for %i = %first to %end step %step {
    memref.store %zero, %a[%i] : memref<8xf32>
  }
  scf.for %i = %first to %end step %step {
    memref.store %zero, %b[%i] : memref<8xf32>
  }
  scf.for %i = %first to %end step %step {
    memref.store %negative, %c[%i] : memref<8xf32>
  }
  %ok = arith.constant 0 : i32
  return %ok : i32
}

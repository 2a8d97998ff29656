// A failed allocation frees exactly the buffers that are held at that point.

// RUN: moe-opt %s --moe-host-to-llvm --canonicalize | FileCheck %s

// CHECK-LABEL: llvm.func @moefuse_three(
// CHECK-DAG:   %[[FAILED:.*]] = llvm.mlir.constant(3 : i32)
// CHECK:       %[[KEPT:.*]] = llvm.call @malloc
// CHECK:       llvm.cond_br %{{.*}}, ^[[EXIT:bb[0-9]+]],
// CHECK:       %[[BRIEF:.*]] = llvm.call @malloc
// CHECK:       llvm.cond_br %{{.*}}, ^[[FREE:bb[0-9]+]],
// CHECK:       llvm.call @free(%[[BRIEF]])
// CHECK:       llvm.call @malloc
// CHECK:       llvm.cond_br %{{.*}}, ^[[FREE]],
// CHECK:     ^[[FREE]]:
// CHECK-NEXT:  llvm.call @free(%[[KEPT]])
// CHECK-NEXT:  llvm.br ^[[EXIT]]
// CHECK-NEXT: ^[[EXIT]]:
// CHECK-NEXT:  llvm.return %[[FAILED]]
func.func @three() -> i32 {
  %kept = memref.alloc() : memref<4xf32>
  %brief = memref.alloc() : memref<5xf32>
  memref.dealloc %brief : memref<5xf32>
  %last = memref.alloc() : memref<6xf32>
  memref.dealloc %last : memref<6xf32>
  memref.dealloc %kept : memref<4xf32>
  %ok = arith.constant 0 : i32
  return %ok : i32
}

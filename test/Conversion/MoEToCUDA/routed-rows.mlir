// Rows that are a multiple of an argument's, with the runtime that prints.

// REQUIRES: build-tree

// RUN: moe-opt %s --moe-emit-kernels --moe-plan-buffers --moe-launch-to-llvm \
// RUN:   | mlir-translate --mlir-to-llvmir -o %t.ll
// RUN: clang -Wno-override-module -I%include %t.ll %S/Inputs/printing-runtime.c -o %t

// The slots take 15 * 144 and 5 * 144 bytes, each rounded up.
// RUN: %t 5 0 | FileCheck %s
// CHECK:      workspace 3072
// CHECK-NEXT: rows 15 scratch
// CHECK-NEXT: 8192 sizes 5 72
// CHECK-NEXT: 65536 sizes 15 72
// CHECK-NEXT: 67840 sizes 5 72

!x = tensor<?x72xbf16>

moe_launch.kernel @k "kind=activation inputs=each:bf16 results=each:bf16,each:bf16" source []

func.func @f(%unused: tensor<4xi64>, %x: !x) {
  %tokens = moe_launch.rows %x : !x
  %k = arith.constant 3 : index
  %n = arith.muli %tokens, %k : index
  %byRow, %byToken = moe_launch.call @k rows %n (%x) : (!x) -> (!x, tensor<?x72xbf16, #moe_launch.extent<0, 3>>)
  return
}

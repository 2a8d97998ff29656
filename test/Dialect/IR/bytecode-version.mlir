// RUN: moe-opt %s --emit-bytecode -o %t.mlirbc
// RUN: %python %S/Inputs/set_version.py 1 < %t.mlirbc | moe-opt | FileCheck %s
// RUN: %python %S/Inputs/set_version.py 2 < %t.mlirbc | not moe-opt 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NEWER

// CHECK: moe.groups sizes
// NEWER: error: this bytecode holds version 2 of the moe dialect, but this build reads versions up to 1
func.func @groups(%sizes: tensor<4xi64>) -> !moe.groups<4> {
  %0 = moe.groups sizes %sizes : tensor<4xi64>
  return %0 : !moe.groups<4>
}

// A pass that runs out of turn, or on IR that it cannot take, says so.

// RUN: split-file %s %t
// RUN: not moe-opt %examples/swiglu.mlir --moe-plan-buffers 2>&1 | FileCheck %s --check-prefix=PLAN
// PLAN: error: expected the output of moe-split-launches, but got moe.groups

// RUN: not moe-opt %examples/swiglu.mlir --moe-launch-to-llvm 2>&1 | FileCheck %s --check-prefix=LLVM
// LLVM: error: expected the output of moe-plan-buffers, but got a function of type

// RUN: not moe-opt %t/region.mlir --moe-launch-to-llvm 2>&1 | FileCheck %s --check-prefix=REGION
// REGION: error: expected the output of moe-emit-kernels, but @k has a region

// RUN: not moe-opt %t/region.mlir --moe-emit-kernels 2>&1 | FileCheck %s --check-prefix=OP
// OP: error: 'math.atan' op has no CUDA form

// RUN: not moe-opt %t/huge.mlir --moe-launch-to-llvm 2>&1 | FileCheck %s --check-prefix=HUGE
// HUGE: error: the workspace of @huge could exceed 2^63 bytes

//--- region.mlir
moe_launch.kernel @k "kind=activation inputs=each:f32 results=each:f32" {
^bb0(%x: f32):
  %0 = math.atan %x : f32
  moe_launch.yield %0
}

//--- huge.mlir
func.func @huge(%x: memref<?xf32>) {
  %n = moe_launch.rows %x : memref<?xf32>
  %0 = moe_launch.slot 0 + 4294967296 * %n
  %1 = moe_launch.slot 0 + 4294967296 * %n
  return
}

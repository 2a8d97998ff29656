// %y is the same in each row of a group, so LLVM computes it before the loop.
// Carrying it from there as a bf16 would take a rounding function that older
// versions of libgcc lack.

// RUN: moe-run %s --device=cpu --verify --rows=37
// RUN: moe-opt %s --moe-to-cpu | mlir-translate --mlir-to-llvmir \
// RUN:   | FileCheck %s --implicit-check-not=bfloat

// CHECK: store i16

!x = tensor<?x16xbf16>
func.func @broadcast(%x: !x, %b: tensor<3x16xf32>, %g: !moe.groups<3>) -> !x {
  %y = moe.activation (%x, group %b) by %g : !moe.groups<3>
      : (!x, tensor<3x16xf32>) -> !x {
  ^bb0(%unused: f32, %value: f32):
    moe.yield %value : f32
  }
  %z = moe.activation relu(%y) by %g : !moe.groups<3> : (!x) -> !x
  return %z : !x
}

// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-to-linalg

func.func @fused(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{must be inlined first: run moe-inline-fused}}
  %0 = moe.fused "hopper" -> tensor<?x8xf32> {
    %a = moe.activation relu(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
    moe.yield %a : tensor<?x8xf32>
  }
  return
}

// -----

// expected-error @+1 {{cannot be compiled: expected only func.func in the module}}
memref.global @table : memref<4xf32>

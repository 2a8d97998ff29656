// Even the portable kernels need three stages.

// RUN: moe-opt %s --moe-split-launches --verify-diagnostics

!x = tensor<?x64xbf16>
!w = tensor<4x64x64xbf16>
module attributes {moe.target = #moe.target<arch = "sm_86", shared_memory = 49152>} {
  func.func @linear(%x: !x, %w: !w, %g: !moe.groups<4>) -> !x {
    // expected-error @+1 {{needs 49168 bytes of shared memory, but there are 49152}}
    %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
    return %y : !x
  }
}

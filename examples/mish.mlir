// An activation that moefuse has no name for: mish(gate) * up, where
// mish(g) = g * tanh(log(1 + exp(g))). It fuses like any other. Gate and up
// alternate in blocks of 32 columns.
//
//   moe-opt examples/mish.mlir --moe-fuse='target=sm_90a'
//   moe-run examples/mish.mlir --verify

func.func @mish_mlp(%x: tensor<?x512xbf16>, %w1: tensor<8x768x512xbf16>,
                    %w2: tensor<8x512x384xbf16>, %sizes: tensor<8xi64>,
                    %scale: tensor<?xf32>) -> tensor<?x512xbf16> {
  %groups = moe.groups sizes %sizes : tensor<8xi64>
  %h = moe.grouped_linear %x, %w1 by %groups
      : tensor<?x512xbf16>, tensor<8x768x512xbf16> -> tensor<?x768xbf16>
  %a = moe.activation (pair %h, row %scale)
      by %groups : !moe.groups<8> interleave 32
      : (tensor<?x768xbf16>, tensor<?xf32>) -> tensor<?x384xbf16> {
  ^bb0(%gate: f32, %up: f32, %row: f32):
    // From 20 on the tanh is 1. An exp that overflowed would give the same
    // value, but a NaN derivative.
    %limit = arith.constant 20.0 : f32
    %bounded = arith.minimumf %gate, %limit : f32
    %exp = math.exp %bounded : f32
    %softplus = math.log1p %exp : f32
    %tanh = math.tanh %softplus : f32
    %mish = arith.mulf %gate, %tanh : f32
    %gated = arith.mulf %mish, %up : f32
    %scaled = arith.mulf %gated, %row : f32
    moe.yield %scaled : f32
  }
  %y = moe.grouped_linear %a, %w2 by %groups
      : tensor<?x384xbf16>, tensor<8x512x384xbf16> -> tensor<?x512xbf16>
  return %y : tensor<?x512xbf16>
}

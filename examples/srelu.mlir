// An expert MLP with squared ReLU, which has no gate, and with biases. Scaling
// the second bias too makes the result scale * (srelu(x·w1ᵀ + b1)·w2ᵀ + b2).
//
//   moe-opt examples/srelu.mlir --moe-fuse='target=sm_90a'
//   moe-run examples/srelu.mlir --verify

func.func @srelu_mlp(%x: tensor<?x512xbf16>, %w1: tensor<8x384x512xbf16>,
                     %b1: tensor<8x384xbf16>, %w2: tensor<8x512x384xbf16>,
                     %b2: tensor<8x512xbf16>, %sizes: tensor<8xi64>,
                     %scale: tensor<?xf32>) -> tensor<?x512xbf16> {
  %groups = moe.groups sizes %sizes : tensor<8xi64>
  %h = moe.grouped_linear %x, %w1 by %groups bias %b1
      : tensor<?x512xbf16>, tensor<8x384x512xbf16> -> tensor<?x384xbf16>
  %a = moe.activation srelu(%h, row %scale) by %groups : !moe.groups<8>
      : (tensor<?x384xbf16>, tensor<?xf32>) -> tensor<?x384xbf16>
  %y = moe.grouped_linear %a, %w2 by %groups
      bias %b2 scaled_by %scale : tensor<?xf32>
      : tensor<?x384xbf16>, tensor<8x512x384xbf16> -> tensor<?x512xbf16>
  return %y : tensor<?x512xbf16>
}

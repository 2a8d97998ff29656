// The expert MLP of most MoE models: 8 experts, hidden size 512 and
// intermediate size 384. The rows of %x are sorted by expert, %sizes says how
// many each expert has, and %scale holds the router's weight for each row.
//
//   moe-opt examples/swiglu.mlir --moe-fuse='target=sm_90a'
//   moe-run examples/swiglu.mlir --verify

func.func @swiglu_mlp(%x: tensor<?x512xbf16>, %w1: tensor<8x768x512xbf16>,
                      %w2: tensor<8x512x384xbf16>, %sizes: tensor<8xi64>,
                      %scale: tensor<?xf32>) -> tensor<?x512xbf16> {
  %groups = moe.groups sizes %sizes : tensor<8xi64>
  %h = moe.grouped_linear %x, %w1 by %groups
      : tensor<?x512xbf16>, tensor<8x768x512xbf16> -> tensor<?x768xbf16>
  %a = moe.activation swiglu(pair %h, row %scale) by %groups : !moe.groups<8>
      : (tensor<?x768xbf16>, tensor<?xf32>) -> tensor<?x384xbf16>
  %y = moe.grouped_linear %a, %w2 by %groups
      : tensor<?x384xbf16>, tensor<8x512x384xbf16> -> tensor<?x512xbf16>
  return %y : tensor<?x512xbf16>
}

// A whole expert layer: 8 SwiGLU experts, of which the router has picked 2 for
// each token. The tokens of %x come in the model's order, %ids holds each one's
// experts, and %weights their weights. An id of -1 or 8 adds nothing.
//
//   moe-opt examples/experts.mlir --moe-fuse='target=sm_90a'
//   moe-opt examples/experts.mlir --moe-differentiate
//   moe-run examples/experts.mlir --verify --rows=100

func.func @experts(%x: tensor<?x512xbf16>, %w1: tensor<8x768x512xbf16>,
                   %w2: tensor<8x512x384xbf16>, %ids: tensor<?x2xi64>,
                   %weights: tensor<?x2xf32>) -> tensor<?x512xbf16> {
  %groups, %routing = moe.route %ids
      : tensor<?x2xi64> -> !moe.groups<8>, !moe.routing<2>
  %rows = moe.gather %x by %routing : !moe.routing<2>
      : tensor<?x512xbf16> -> tensor<?x512xbf16>
  %scale = moe.gather %weights by %routing : !moe.routing<2>
      : tensor<?x2xf32> -> tensor<?xf32>
  %h = moe.grouped_linear %rows, %w1 by %groups
      : tensor<?x512xbf16>, tensor<8x768x512xbf16> -> tensor<?x768xbf16>
  %a = moe.activation swiglu(pair %h, row %scale) by %groups : !moe.groups<8>
      : (tensor<?x768xbf16>, tensor<?xf32>) -> tensor<?x384xbf16>
  %y = moe.grouped_linear %a, %w2 by %groups
      : tensor<?x384xbf16>, tensor<8x512x384xbf16> -> tensor<?x512xbf16>
  %out = moe.combine %y by %routing : !moe.routing<2>
      : tensor<?x512xbf16> -> tensor<?x512xbf16>
  return %out : tensor<?x512xbf16>
}

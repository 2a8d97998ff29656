// A small expert layer: 4 SwiGLU experts, 2 of them for each token.

func.func @layer(%x: tensor<?x128xbf16>, %w1: tensor<4x128x128xbf16>,
                 %w2: tensor<4x128x64xbf16>, %ids: tensor<?x2xi32>,
                 %weights: tensor<?x2xf32>)
    -> (tensor<?x128xbf16> {moe.name = "out"}) {
  %groups, %routing = moe.route %ids
      : tensor<?x2xi32> -> !moe.groups<4>, !moe.routing<2>
  %tokens = moe.gather %x by %routing : !moe.routing<2>
      : tensor<?x128xbf16> -> tensor<?x128xbf16>
  %scale = moe.gather %weights by %routing : !moe.routing<2>
      : tensor<?x2xf32> -> tensor<?xf32>
  %h = moe.grouped_linear %tokens, %w1 by %groups
      : tensor<?x128xbf16>, tensor<4x128x128xbf16> -> tensor<?x128xbf16>
  %a = moe.activation swiglu(pair %h, row %scale) by %groups : !moe.groups<4>
      : (tensor<?x128xbf16>, tensor<?xf32>) -> tensor<?x64xbf16>
  %y = moe.grouped_linear %a, %w2 by %groups
      : tensor<?x64xbf16>, tensor<4x128x64xbf16> -> tensor<?x128xbf16>
  %out = moe.combine %y by %routing : !moe.routing<2>
      : tensor<?x128xbf16> -> tensor<?x128xbf16>
  return %out : tensor<?x128xbf16>
}

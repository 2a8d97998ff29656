func.func @linear(%x: tensor<?x64xf16>, %w: tensor<2x64x64xf16>, %groups: !moe.groups<2>)
    -> tensor<?x64xf16> {
  %y = moe.grouped_linear %x, %w by %groups
      : tensor<?x64xf16>, tensor<2x64x64xf16> -> tensor<?x64xf16>
  return %y : tensor<?x64xf16>
}

!w = tensor<3x5x70xf32, #moe.per_expert>

func.func @wgrad(%dy: tensor<?x70xf16>, %x: tensor<?x5xf16>,
    %groups: !moe.groups<3>, %main: !w {moe.name = "w.grad.addend"})
    -> (!w {moe.name = "w.grad"}) {
  %dw = moe.grouped_wgrad transposed %dy, %x by %groups into %main
      : tensor<?x70xf16>, tensor<?x5xf16> -> !w
  return %dw : !w
}

func.func @window(%x: tensor<?x8xf32>, %w1: tensor<3x12x8xf32>,
    %b1: tensor<3x12xf32>, %w2: tensor<3x6x8xf32>, %b2: tensor<3x8xf32>,
    %sizes: tensor<3xi64>, %0: tensor<?xf16> loc("scale")) -> tensor<?x8xf32> {
  %g = moe.groups sizes %sizes : tensor<3xi64>
  %h = moe.grouped_linear %x, %w1 by %g bias %b1
      : tensor<?x8xf32>, tensor<3x12x8xf32> -> tensor<?x12xf32>
  %a = moe.activation swiglu(pair %h, row %0) by %g : !moe.groups<3> interleave 2
      : (tensor<?x12xf32>, tensor<?xf16>) -> tensor<?x6xf32>
  %y = moe.grouped_linear %a, transposed %w2 by %g
      bias %b2 scaled_by %0 : tensor<?xf16>
      : tensor<?x6xf32>, tensor<3x6x8xf32> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

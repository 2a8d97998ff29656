//===- LowerLinear.cpp - moe.grouped_linear as linalg ---------------------===//
//
//   for each group, for each panel of the result's columns:
//     panel[k, n]   = f32(weight[group, n, k])
//     sums[m, n]   += f32(input[m, k]) * panel[k, n]     loops m, k, n
//     result[m, n]  = round(sums[m, n] + scale[m] * bias[group, n])
//
// The innermost loop is contiguous and is no reduction, so LLVM vectorizes it
// without reordering any sum.
//
//===----------------------------------------------------------------------===//

#include "Lowerings.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::moe;

using Values = TensorBuilder::Values;

/// One row of sums fits in eight AVX2 registers, and a panel in the L2 cache.
constexpr int64_t kPanelColumns = 64;

static Value packPanel(TensorBuilder &builder, GroupedLinearOp op, Value group,
                       Interval columns) {
  AffineExpr k, n;
  bindDims(builder.getContext(), k, n);
  Interval depth = {builder.getIndexAttr(0),
                    builder.getIndexAttr(op.getInFeatures())};
  Value weight = op.getWeight();
  Access source =
      op.getTransposed()
          ? Access{builder.slice(weight, {{group}, depth, columns}), {k, n}}
          : Access{builder.slice(weight, {{group}, columns, depth}), {n, k}};
  Value panel = builder.empty({depth.size, columns.size}, builder.getF32Type());
  return builder.convertInto(source, {panel, {k, n}});
}

static Value multiply(TensorBuilder &builder, Value input, Value panel,
                      Value sums) {
  AffineExpr m, k, n;
  bindDims(builder.getContext(), m, k, n);
  auto accumulate = [&](ValueRange scalars) -> Values {
    Value product = arith::MulFOp::create(
        builder, builder.convert(scalars[0], builder.getF32Type()), scalars[1]);
    return {arith::AddFOp::create(builder, scalars[2], product)};
  };
  return builder
      .generic({{input, {m, k}}, {panel, {k, n}}}, Access{sums, {m, n}},
               accumulate)
      .front();
}

/// Computes one group's rows of some columns, into `result`.
static Value lowerTile(TensorBuilder &builder, GroupedLinearOp op, Value group,
                       Interval rows, Interval columns, Value result) {
  Type f32 = builder.getF32Type();
  Value input = builder.slice(op.getInput(), rows);
  Value panel = packPanel(builder, op, group, columns);
  Value sums = multiply(builder, input, panel,
                        builder.zeros({rows.size, columns.size}, f32));

  AffineExpr m, n;
  bindDims(builder.getContext(), m, n);
  SmallVector<Access> inputs = {{sums, {m, n}}};
  if (op.getBias())
    inputs.push_back({builder.slice(op.getBias(), {{group}, columns}), {n}});
  if (op.getBiasScale())
    inputs.push_back({builder.slice(op.getBiasScale(), rows), {m}});
  auto finish = [&](ValueRange scalars) -> Values {
    Value sum = scalars[0];
    if (op.getBias()) {
      Value bias = builder.convert(scalars[1], f32);
      if (op.getBiasScale())
        bias = arith::MulFOp::create(builder, builder.convert(scalars[2], f32),
                                     bias);
      sum = arith::AddFOp::create(builder, sum, bias);
    }
    return {builder.convert(sum, op.getType().getElementType())};
  };
  Access tile = {builder.slice(result, {rows, columns}), {m, n}};
  return builder.insert(builder.generic(inputs, tile, finish).front(), result,
                        {rows, columns});
}

Value moe::lowerLinear(TensorBuilder &builder, GroupedLinearOp op,
                       Value spans) {
  // The last panel is peeled off, so that every panel has a static width.
  int64_t remainder = op.getOutFeatures() % kPanelColumns;
  int64_t inFullPanels = op.getOutFeatures() - remainder;

  auto lowerGroup = [&](Value group, Interval rows, ValueRange carried) {
    auto lowerPanel = [&](OpFoldResult start, int64_t size, ValueRange into) {
      return Values{lowerTile(builder, op, group, rows,
                              {start, builder.getIndexAttr(size)}, into[0])};
    };
    Values result = carried;
    if (inFullPanels > 0)
      result = builder.loop(inFullPanels, kPanelColumns, result,
                            [&](Value start, ValueRange into) {
                              return lowerPanel(start, kPanelColumns, into);
                            });
    if (remainder > 0)
      result =
          lowerPanel(builder.getIndexAttr(inFullPanels), remainder, result);
    return result;
  };
  Value zeros =
      builder.zerosOfType(op.getType(), builder.getRows(op.getInput()));
  return builder.forEachGroup(spans, zeros, lowerGroup).front();
}

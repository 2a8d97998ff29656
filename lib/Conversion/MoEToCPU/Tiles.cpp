//===- Tiles.cpp - Walks over a quantized matrix --------------------------===//

#include "Tiles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::moe;

constexpr int64_t kPanelRows = QuantizedType::kPanelRows;

Window Tile::getCodes(Layout layout) const {
  Interval rows = values.intervals[0], columns = values.intervals[1];
  AffineExpr row = values.indices[0], column = values.indices[1];
  Builder builder(row.getContext());
  switch (layout) {
  case Layout::RowMajor:
    return values;
  case Layout::ColumnMajor:
    return {{columns, rows}, {column, row}};
  case Layout::TokenMajor:
    return {{{panel}, columns, {builder.getIndexAttr(0), rows.size}},
            {column, row}};
  }
  llvm_unreachable("unknown layout");
}

namespace {

/// What a tile takes of one axis.
struct Run {
  Interval values, scales;
  /// The tile's dimension if each element has its own scale, and otherwise 0.
  AffineExpr scaleIndex;
  Value panel = {};
};

using RunBody = function_ref<Value(const Run &, Value)>;

} // namespace

static Run shareScale(Builder &builder, Interval values, OpFoldResult scale) {
  return {values,
          {scale, builder.getIndexAttr(1)},
          builder.getAffineConstantExpr(0)};
}

/// `block` is 1 or the whole axis.
static Run takeAtOnce(Builder &builder, unsigned dim, Interval values,
                      int64_t block) {
  if (block == 1)
    return {values, values, builder.getAffineDimExpr(dim)};
  return shareScale(builder, values, builder.getIndexAttr(0));
}

static Value splitAxis(TensorBuilder &builder, unsigned dim,
                       OpFoldResult extent, int64_t block, Value tensor,
                       RunBody body) {
  if (block == 1 || block == FormatAttr::kWholeAxis)
    return body(
        takeAtOnce(builder, dim, {builder.getIndexAttr(0), extent}, block),
        tensor);
  return builder.forEachBlock(
      extent, block, tensor, [&](Value number, Interval values, Value carried) {
        return body(shareScale(builder, values, number), carried);
      });
}

static Value splitIntoPanels(TensorBuilder &builder, Value spans, int64_t block,
                             Value tensor, RunBody body) {
  auto splitGroup = [&](Value group, Interval rows, ValueRange carried) {
    auto start = cast<Value>(rows.start);
    Value padding =
        arith::MulIOp::create(builder, group, builder.index(kPanelRows - 1));
    Value padded = arith::AddIOp::create(builder, start, padding);
    Value first =
        arith::DivUIOp::create(builder, padded, builder.index(kPanelRows));
    auto runPanel = [&](Value number, Interval part, Value current) {
      Value panel = arith::AddIOp::create(builder, first, number);
      Value scale = block == FormatAttr::kWholeGroup ? group : panel;
      if (block == FormatAttr::kWholeAxis)
        scale = builder.index(0);
      part.start =
          arith::AddIOp::create(builder, start, cast<Value>(part.start))
              .getResult();
      Run run = shareScale(builder, part, scale);
      run.panel = panel;
      return body(run, current);
    };
    return TensorBuilder::Values{
        builder.forEachBlock(rows.size, kPanelRows, carried.front(), runPanel)};
  };
  return builder.forEachGroup(spans, tensor, splitGroup).front();
}

Value moe::forEachTile(TensorBuilder &builder, QuantizedType type,
                       OpFoldResult rows, Value spans, Value tensor,
                       function_ref<Value(const Tile &, Value)> body) {
  FormatAttr format = type.getFormat();
  auto splitColumns = [&](const Run &down, Value carried) {
    auto runTile = [&](const Run &across, Value current) {
      Window values = {
          {down.values, across.values},
          {builder.getAffineDimExpr(0), builder.getAffineDimExpr(1)}};
      Window scales = {{down.scales, across.scales},
                       {down.scaleIndex, across.scaleIndex}};
      return body({values, scales, down.panel}, current);
    };
    return splitAxis(builder, 1, builder.getIndexAttr(type.getShape().back()),
                     format.getBlockColumns(), carried, runTile);
  };
  if (type.isTokenMajor())
    return splitIntoPanels(builder, spans, format.getBlockRows(), tensor,
                           splitColumns);
  int64_t block = format.getBlockRows();
  if (!spans)
    return splitAxis(builder, 0, rows, block, tensor, splitColumns);
  auto runGroup = [&](Value, Interval live, ValueRange carried) {
    return TensorBuilder::Values{
        splitColumns(takeAtOnce(builder, 0, live, block), carried.front())};
  };
  return builder.forEachGroup(spans, tensor, runGroup).front();
}

//===- Columns.cpp - The ops that split and join pairs --------------------===//
//
// JAX slices a matrix with static rows, and gathers from one with symbolic
// rows. Their derivatives are pads and scatters.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

namespace {
/// Evenly spaced columns.
struct Columns {
  int64_t start, stride;
};
} // namespace

static LogicalResult declineColumns(const GenericOp &op) {
  return op.decline("it is not over all rows and one half, or every second "
                    "column, of a matrix");
}

/// Whether `narrow` is a matrix of half the columns of `wide`.
static bool isHalfOf(RankedTensorType narrow, RankedTensorType wide) {
  return narrow.getRank() == 2 && wide.getRank() == 2 && hasRowShape(narrow) &&
         hasRowShape(wide) && narrow.getDimSize(0) == wide.getDimSize(0) &&
         wide.getDimSize(1) % 2 == 0 &&
         narrow.getDimSize(1) == wide.getDimSize(1) / 2;
}

/// The Half of operand #0 that these `width` columns are, if any.
static FailureOr<Step> findHalf(const GenericOp &op,
                                std::optional<Columns> columns, int64_t width) {
  if (!columns || (columns->stride != 1 && columns->stride != 2))
    return declineColumns(op);
  bool alternates = columns->stride == 2;
  if (columns->start != 0 && columns->start != (alternates ? 1 : width))
    return declineColumns(op);
  Step step(Step::Half, op.getOperand(0));
  step.side = columns->start == 0 ? Side::Gate : Side::Up;
  step.layout = alternates ? PairLayout::Alternating : PairLayout::Halves;
  return step;
}

/// The Join that has `value` in these columns and zeros in the others, if any.
static FailureOr<Step> findJoin(const GenericOp &op,
                                std::optional<Columns> columns, Value value) {
  FailureOr<Step> step = findHalf(op, columns, op.getType().getDimSize(1) / 2);
  if (failed(step))
    return failure();
  step->kind = Step::Join;
  step->operands = {value, Value()};
  if (step->side == Side::Up)
    std::swap(step->operands[0], step->operands[1]);
  return step;
}

FailureOr<Step> Steps::readSlice(const GenericOp &op, bool isDynamic) const {
  if (failed(isDynamic ? op.check(4)
                       : op.check(1, {"start_indices", "limit_indices",
                                      "strides"})) ||
      failed(op.checkElementType(0)))
    return failure();
  RankedTensorType type = op.getOperandType(0);

  SmallVector<SmallVector<Number, 2>, 3> bounds;
  for (StringRef key : {"start_indices", "limit_indices", "strides"}) {
    if (isDynamic) {
      bounds.emplace_back(integers.lookup(op.getOperand(1 + bounds.size())));
      continue;
    }
    FailureOr<List> list = op.getList(key, type.getRank());
    if (failed(list))
      return failure();
    bounds.emplace_back();
    for (int64_t constant : *list)
      bounds.back().push_back({constant, {}});
  }
  ArrayRef<Number> start = bounds[0], limit = bounds[1], stride = bounds[2];
  if (!isHalfOf(op.getType(), type) || start.size() != 2 || limit.size() != 2 ||
      stride.size() != 2 || start[0].rowsOf || start[0].constant != 0 ||
      stride[0].constant != 1 || start[1].rowsOf || limit[1].rowsOf ||
      !integers.isExtent(limit[0], op.getOperand(0), 0))
    return declineColumns(op);

  int64_t width = op.getType().getDimSize(1), end = limit[1].constant;
  Columns columns{start[1].constant, stride[1].constant};
  FailureOr<Step> step = findHalf(op, columns, width);
  if (succeeded(step) &&
      (end <= columns.start || end > type.getDimSize(1) ||
       llvm::divideCeilSigned(end - columns.start, columns.stride) != width))
    return op.reject("bounds that take " + toString(op.getType()) + " from " +
                     toString(type));
  return step;
}

/// The `width` columns that a gather or a scatter reaches. The two list their
/// dimension numbers in the same order.
static std::optional<Columns>
findIndexedColumns(const Lists &numbers, const std::optional<List> &indices,
                   int64_t width) {
  if (!indices)
    return std::nullopt;
  // One window of all rows and `width` columns.
  if (numbers == Lists{{0, 1}, {}, {}, {}, {1}, {}} && indices->size() == 1)
    return Columns{indices->front(), 1};
  // A window for each column.
  if (numbers != Lists{{0}, {1}, {}, {}, {1}, {1}} ||
      static_cast<int64_t>(indices->size()) != width ||
      llvm::any_of(*indices, [](int64_t index) { return index < 0; }))
    return std::nullopt;
  int64_t stride = width > 1 ? (*indices)[1] - (*indices)[0] : 1;
  for (int64_t column = 1; column < width; ++column)
    if ((*indices)[column] - (*indices)[column - 1] != stride)
      return std::nullopt;
  return Columns{indices->front(), stride};
}

FailureOr<Step> Steps::readGather(const GenericOp &op, bool isDynamic) const {
  if (failed(op.check(2 + isDynamic, {"dimension_numbers", "slice_sizes",
                                      "indices_are_sorted"})) ||
      failed(op.checkElementType(0)))
    return failure();
  FailureOr<Lists> numbers = op.getFields(
      "dimension_numbers", "stablehlo.gather",
      {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
       "start_indices_batching_dims", "start_index_map", "index_vector_dim"});
  if (failed(numbers))
    return failure();
  SmallVector<Number, 2> window;
  if (isDynamic) {
    llvm::append_range(window, integers.lookup(op.getOperand(2)));
  } else {
    FailureOr<List> sizes =
        op.getList("slice_sizes", op.getOperandType(0).getRank());
    if (failed(sizes))
      return failure();
    for (int64_t size : *sizes)
      window.push_back({size, {}});
  }
  if (!isHalfOf(op.getType(), op.getOperandType(0)) || window.size() != 2 ||
      !integers.isExtent(window[0], op.getOperand(0), 0))
    return declineColumns(op);
  int64_t width = op.getType().getDimSize(1);
  bool collapsesColumns = !(*numbers)[1].empty();
  if (window[1].constant != (collapsesColumns ? 1 : width))
    return declineColumns(op);
  return findHalf(op,
                  findIndexedColumns(*numbers,
                                     integers.lookupConstants(op.getOperand(1)),
                                     width),
                  width);
}

FailureOr<Step> Steps::readConcatenate(const GenericOp &op) const {
  if (failed(op.check(std::max(op->getNumOperands(), 1U), {"dimension"})))
    return failure();
  FailureOr<int64_t> dimension =
      op.getDimension("dimension", op.getType().getRank());
  if (failed(dimension))
    return failure();
  if (*dimension != 1 || op->getNumOperands() != 2 ||
      !isHalfOf(op.getOperandType(0), op.getType()) ||
      !isHalfOf(op.getOperandType(1), op.getType()))
    return op.decline("it does not join the two halves of a matrix");
  if (failed(op.checkElementType(0)) || failed(op.checkElementType(1)))
    return failure();
  return Step(Step::Join, op->getOperands());
}

FailureOr<Step> Steps::readPad(const GenericOp &op) const {
  const StringRef keys[] = {"edge_padding_low", "edge_padding_high",
                            "interior_padding"};
  if (failed(op.check(2, keys)) || failed(op.checkElementType(0)))
    return failure();
  Lists paddings;
  for (StringRef key : keys) {
    FailureOr<List> list = op.getList(key, op.getType().getRank());
    if (failed(list))
      return failure();
    paddings.push_back(*list);
  }
  if (!isZero(op.getOperand(1)) || !isMoEFloat(op.getType().getElementType()))
    return op.decline("it does not pad floats with zeros");
  if (!isHalfOf(op.getOperandType(0), op.getType()) ||
      llvm::any_of(paddings, [](const List &list) { return list[0] != 0; }))
    return declineColumns(op);
  int64_t low = paddings[0][1], high = paddings[1][1], gap = paddings[2][1];
  if (gap != 0 && gap != 1)
    return declineColumns(op);
  FailureOr<Step> step = findJoin(op, Columns{low, gap + 1}, op.getOperand(0));
  if (succeeded(step) &&
      high != (gap ? 1 : op.getOperandType(0).getDimSize(1)) - low)
    return op.reject("paddings that make " + toString(op.getType()) + " of " +
                     toString(op.getOperandType(0)));
  return step;
}

FailureOr<Step> Steps::readScatter(const GenericOp &op) const {
  const char *reason = "it does not add one matrix of floats into zeros";
  if (op->getNumResults() > 1)
    return op.decline(reason);
  if (failed(op.check(
          3,
          {"scatter_dimension_numbers", "indices_are_sorted", "unique_indices"},
          /*regions=*/1)))
    return failure();
  FailureOr<Lists> numbers =
      op.getFields("scatter_dimension_numbers", "stablehlo.scatter",
                   {"update_window_dims", "inserted_window_dims",
                    "input_batching_dims", "scatter_indices_batching_dims",
                    "scatter_dims_to_operand_dims", "index_vector_dim"});
  if (failed(numbers))
    return failure();
  Value zeros = op.getOperand(0), updates = op.getOperand(2);
  Type element = op.getType().getElementType();
  if (!isZero(zeros) || zeros.getType() != op.getType() ||
      !isMoEFloat(element) ||
      op.getOperandType(2).getElementType() != element || !hasSumAsBody(op))
    return op.decline(reason);
  if (!isHalfOf(op.getOperandType(2), op.getType()) ||
      !integers.haveEqualRows(zeros, updates))
    return declineColumns(op);
  return findJoin(op,
                  findIndexedColumns(*numbers,
                                     integers.lookupConstants(op.getOperand(1)),
                                     op.getOperandType(2).getDimSize(1)),
                  updates);
}

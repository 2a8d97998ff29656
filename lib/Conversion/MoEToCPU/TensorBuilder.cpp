//===- TensorBuilder.cpp - Builds loops over slices of tensors ------------===//

#include "TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::moe;

/// One row of sums fits in eight AVX2 registers, and a panel in the L2 cache.
constexpr int64_t kPanelColumns = 64;

Value TensorBuilder::index(int64_t value) {
  return arith::ConstantIndexOp::create(*this, value);
}

Value TensorBuilder::index(OpFoldResult value) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), value);
}

OpFoldResult TensorBuilder::addAndDivide(OpFoldResult value, int64_t offset,
                                         int64_t divisor) {
  if (isa<Attribute>(value))
    return getIndexAttr((*getConstantIntValue(value) + offset) / divisor);
  auto result = cast<Value>(value);
  if (offset != 0)
    result = arith::AddIOp::create(*this, result, index(offset));
  if (divisor != 1)
    result = arith::DivUIOp::create(*this, result, index(divisor));
  return result;
}

OpFoldResult TensorBuilder::multiply(OpFoldResult value, int64_t factor) {
  if (isa<Attribute>(value))
    return getIndexAttr(*getConstantIntValue(value) * factor);
  if (factor == 1)
    return value;
  return arith::MulIOp::create(*this, cast<Value>(value), index(factor))
      .getResult();
}

OpFoldResult TensorBuilder::getRows(Value shaped) {
  return isa<MemRefType>(shaped.getType())
             ? memref::getMixedSize(*this, getLoc(), shaped, 0)
             : tensor::getMixedSize(*this, getLoc(), shaped, 0);
}

Value TensorBuilder::convert(Value scalar, Type type) {
  if (scalar.getType() == type)
    return scalar;
  if (type.isF32())
    return arith::ExtFOp::create(*this, type, scalar);
  return arith::TruncFOp::create(*this, type, scalar);
}

Value TensorBuilder::empty(ArrayRef<OpFoldResult> sizes, Type elementType) {
  return tensor::EmptyOp::create(*this, sizes, elementType);
}

Value TensorBuilder::zeros(ArrayRef<OpFoldResult> sizes, Type elementType) {
  Value zero = arith::ConstantOp::create(*this, getZeroAttr(elementType));
  return linalg::FillOp::create(*this, zero, empty(sizes, elementType))
      .getResult(0);
}

Value TensorBuilder::zerosOfType(Type type, OpFoldResult rows) {
  SmallVector<OpFoldResult> sizes;
  for (int64_t extent : cast<ShapedType>(type).getShape())
    sizes.push_back(ShapedType::isDynamic(extent) ? rows
                                                  : getIndexAttr(extent));
  return zeros(sizes, getElementTypeOrSelf(type));
}

Value TensorBuilder::view(Value buffer, bool writable) {
  return bufferization::ToTensorOp::create(
      *this, memref::getTensorTypeFromMemRefType(buffer.getType()), buffer,
      /*restrict=*/true, writable);
}

namespace {

/// A window in the form that tensor's slice ops take.
struct SliceParameters {
  SliceParameters(TensorBuilder &builder, Value tensor,
                  ArrayRef<Interval> window) {
    auto whole = cast<RankedTensorType>(tensor.getType());
    SmallVector<int64_t> shape;
    for (auto [dim, extent] : llvm::enumerate(whole.getShape())) {
      Interval interval =
          dim < window.size()
              ? window[dim]
              : Interval{builder.getIndexAttr(0), builder.getIndexAttr(extent)};
      // MLIR holds any static offset into an empty dimension out of bounds.
      offsets.push_back(extent == 0 ? builder.index(interval.start)
                                    : interval.start);
      sizes.push_back(interval.size ? interval.size : builder.getIndexAttr(1));
      strides.push_back(builder.getIndexAttr(1));
      if (interval.size)
        shape.push_back(isa<Value>(interval.size)
                            ? ShapedType::kDynamic
                            : *getConstantIntValue(interval.size));
    }
    type = whole.clone(shape);
  }

  SmallVector<OpFoldResult> offsets, sizes, strides;
  RankedTensorType type;
};

} // namespace

Value TensorBuilder::slice(Value tensor, ArrayRef<Interval> window) {
  SliceParameters part(*this, tensor, window);
  return tensor::ExtractSliceOp::create(*this, part.type, tensor, part.offsets,
                                        part.sizes, part.strides);
}

Value TensorBuilder::insert(Value part, Value tensor,
                            ArrayRef<Interval> window) {
  SliceParameters place(*this, tensor, window);
  return tensor::InsertSliceOp::create(*this, part, tensor, place.offsets,
                                       place.sizes, place.strides);
}

Value TensorBuilder::getMatrix(Value matrices, Value group) {
  if (isa<TensorType>(matrices.getType()))
    return slice(matrices, Interval{group});
  return view(memref::LoadOp::create(*this, matrices, group));
}

Interval TensorBuilder::getSpan(Value spans, Value group) {
  auto read = [&](int64_t field) -> Value {
    Value number = tensor::ExtractOp::create(*this, spans,
                                             ValueRange{group, index(field)});
    return arith::IndexCastOp::create(*this, getIndexType(), number);
  };
  return {read(0), read(1)};
}

/// The last span is that of the dead rows.
static int64_t countGroups(Value spans) {
  return cast<ShapedType>(spans.getType()).getDimSize(0) - 1;
}

Value TensorBuilder::getLiveRows(Value spans) {
  return cast<Value>(getSpan(spans, index(countGroups(spans))).start);
}

TensorBuilder::Values
TensorBuilder::generic(ArrayRef<Access> inputs, ArrayRef<Access> outputs,
                       function_ref<Values(ValueRange)> body) {
  Values tensors;
  SmallVector<ArrayRef<AffineExpr>> indices;
  for (const Access &access : llvm::concat<const Access>(inputs, outputs)) {
    tensors.push_back(access.tensor);
    indices.push_back(access.indices);
  }
  auto maps = AffineMap::inferFromExprList(indices, getContext());
  SmallVector<utils::IteratorType> iterators;
  for (unsigned dim = 0; dim < maps.front().getNumDims(); ++dim)
    iterators.push_back(maps[inputs.size()].isFunctionOfDim(dim)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);

  ValueRange results = ValueRange(tensors).drop_front(inputs.size());
  auto op = linalg::GenericOp::create(
      *this, results.getTypes(), ValueRange(tensors).take_front(inputs.size()),
      results, maps, iterators,
      [&](OpBuilder &nested, Location, ValueRange scalars) {
        InsertionGuard guard(*this);
        restoreInsertionPoint(nested.saveInsertionPoint());
        linalg::YieldOp::create(*this, body(scalars));
      });
  return op.getResults();
}

Value TensorBuilder::convertInto(const Access &source,
                                 const Access &destination) {
  return generic(source, destination,
                 [&](ValueRange scalars) -> Values {
                   return {convert(scalars[0], scalars[1].getType())};
                 })
      .front();
}

Value TensorBuilder::multiplyInto(const Access &left, const Access &right,
                                  const Access &sums) {
  auto accumulate = [&](ValueRange scalars) -> Values {
    Value first = convert(scalars[0], getF32Type());
    Value second = convert(scalars[1], getF32Type());
    Value product = arith::MulFOp::create(*this, first, second);
    return {arith::AddFOp::create(*this, scalars[2], product)};
  };
  return generic({left, right}, sums, accumulate).front();
}

TensorBuilder::Values
TensorBuilder::loop(int64_t end, int64_t step, ValueRange initial,
                    function_ref<Values(Value, ValueRange)> body) {
  return loop(getIndexAttr(end), step, initial, body);
}

TensorBuilder::Values
TensorBuilder::loop(OpFoldResult end, int64_t step, ValueRange initial,
                    function_ref<Values(Value, ValueRange)> body) {
  std::array bounds = {index(0), index(end), index(step)};
  auto op = scf::ForOp::create(
      *this, bounds[0], bounds[1], bounds[2], initial,
      [&](OpBuilder &nested, Location, Value counter, ValueRange carried) {
        InsertionGuard guard(*this);
        restoreInsertionPoint(nested.saveInsertionPoint());
        scf::YieldOp::create(*this, body(counter, carried));
      });
  return op.getResults();
}

TensorBuilder::Values TensorBuilder::updateIf(Value condition,
                                              ValueRange values,
                                              function_ref<Values()> body) {
  auto branch = scf::IfOp::create(*this, values.getTypes(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, body());
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, values);
  return branch.getResults();
}

Value TensorBuilder::forEachBlock(
    OpFoldResult extent, int64_t size, Value initial,
    function_ref<Value(Value, Interval, Value)> body) {
  std::optional<int64_t> known = getConstantIntValue(extent);
  auto runBlock = [&](Value start, ValueRange carried) -> Values {
    Value whole = index(size);
    Interval block = {start, getIndexAttr(size)};
    if (!known || *known % size != 0 || *known == 0) {
      Value rest = arith::SubIOp::create(*this, index(extent), start);
      block.size = arith::MinUIOp::create(*this, rest, whole).getResult();
    }
    Value number = arith::DivUIOp::create(*this, start, whole);
    return {body(number, block, carried.front())};
  };
  return loop(extent, size, initial, runBlock).front();
}

Value TensorBuilder::forEachPanel(int64_t columns, Value initial,
                                  function_ref<Value(Interval, Value)> body) {
  int64_t remainder = columns % kPanelColumns;
  int64_t inFullPanels = columns - remainder;
  Value result = initial;
  if (inFullPanels > 0)
    result = loop(inFullPanels, kPanelColumns, result,
                  [&](Value start, ValueRange carried) -> Values {
                    return {body({start, getIndexAttr(kPanelColumns)},
                                 carried.front())};
                  })
                 .front();
  if (remainder > 0)
    result =
        body({getIndexAttr(inFullPanels), getIndexAttr(remainder)}, result);
  return result;
}

TensorBuilder::Values TensorBuilder::forEachGroup(
    Value spans, ValueRange initial,
    function_ref<Values(Value, Interval, ValueRange)> body) {
  return loop(
      countGroups(spans), 1, initial, [&](Value group, ValueRange carried) {
        Interval rows = getSpan(spans, group);
        Value hasRows = arith::CmpIOp::create(*this, arith::CmpIPredicate::sgt,
                                              cast<Value>(rows.size), index(0));
        return updateIf(hasRows, carried,
                        [&] { return body(group, rows, carried); });
      });
}

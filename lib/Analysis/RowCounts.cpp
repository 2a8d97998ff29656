//===- RowCounts.cpp - Which values have equal row counts -----------------===//

#include "moefuse/Analysis/RowCounts.h"
#include "moefuse/Dialect/IR/MoE.h"

#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace mlir::moe;

static bool hasRows(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor ? tensor.getRank() > 0 : isa<GroupsType>(value.getType());
}

static std::optional<int64_t> getStaticRows(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  if (!tensor || tensor.isDynamicDim(0))
    return std::nullopt;
  return tensor.getDimSize(0);
}

/// The operands and results that an op requires to have one row count.
static SmallVector<Value> getValuesWithEqualRows(Operation *op) {
  SmallVector<Value> values;
  auto addOperands = [&](auto moeOp) {
    for (OpOperand &operand : op->getOpOperands())
      if (moeOp.isPerRow(operand) || isa<GroupsType>(operand.get().getType()))
        values.push_back(operand.get());
  };
  if (auto linear = dyn_cast<GroupedLinearOp>(op)) {
    addOperands(linear);
    values.push_back(linear.getResult());
  } else if (auto wgrad = dyn_cast<GroupedWgradOp>(op)) {
    addOperands(wgrad);
  } else if (auto activation = dyn_cast<ActivationOp>(op)) {
    addOperands(activation);
    for (OpResult result : op->getResults())
      if (activation.getResultRole(result.getResultNumber()) != Role::Group)
        values.push_back(result);
  }
  return values;
}

FailureOr<RowCounts> RowCounts::compute(FunctionOpInterface function) {
  RowCounts result;
  if (function.isExternal())
    return result;

  // In program order, so that the first argument stands for its class.
  SmallVector<Value> values(function.getArguments());
  llvm::EquivalenceClasses<Value> classes;
  function.getFunctionBody().walk([&](Operation *op) {
    llvm::append_range(values, op->getResults());
    SmallVector<Value> equal = getValuesWithEqualRows(op);
    for (Value value : equal)
      classes.unionSets(equal.front(), value);
    if (auto fused = dyn_cast<FusedOp>(op))
      for (auto [outer, inner] : llvm::zip_equal(
               op->getResults(), fused.getBody()->back().getOperands()))
        classes.unionSets(outer, inner);
  });
  llvm::erase_if(values, [](Value value) { return !hasRows(value); });

  // For each class, the value whose shape gives its row count.
  DenseMap<Value, Value> witnesses;
  for (Value value : values) {
    Value &witness = witnesses[classes.getOrInsertLeaderValue(value)];
    std::optional<int64_t> rows = getStaticRows(value);
    std::optional<int64_t> known =
        witness ? getStaticRows(witness) : std::nullopt;
    if (rows && known && *rows != *known) {
      InFlightDiagnostic error =
          emitError(value.getLoc(), "expected ")
          << *known << " rows, like the other tensors used with the same "
          << "groups, but got " << value.getType();
      error.attachNote(witness.getLoc())
          << "this value has " << *known << " rows";
      return error;
    }
    bool isTensorArgument =
        isa<BlockArgument>(value) && isa<TensorType>(value.getType());
    if (rows ? !known : !witness && isTensorArgument)
      witness = value;
  }

  for (Value value : values) {
    Value witness = witnesses.lookup(classes.getLeaderValue(value));
    if (!witness)
      continue;
    std::optional<int64_t> rows = getStaticRows(witness);
    result.counts[value] = {rows, rows ? BlockArgument()
                                       : cast<BlockArgument>(witness)};
  }
  return result;
}

std::optional<RowCount> RowCounts::lookup(Value value) const {
  auto found = counts.find(value);
  if (found == counts.end())
    return std::nullopt;
  return found->second;
}

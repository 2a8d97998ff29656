//===- Masks.cpp - Which gradients exist only in live rows ----------------===//

#include "Masks.h"

#include "moefuse/Dialect/IR/MoE.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

static Value keepIfMasked(Value groups) {
  auto type = groups ? dyn_cast<GroupsType>(groups.getType()) : GroupsType();
  return type && type.isMasked() ? groups : Value();
}

/// The groups or the routing that say which rows `op` touches, or null.
static Value getSelector(Operation *op) {
  for (Value operand : op->getOperands())
    if (isa<GroupsType, RoutingType>(operand.getType()))
      return operand;
  return {};
}

static bool hasRowsOfOp(OpOperand &use) {
  return llvm::TypeSwitch<Operation *, bool>(use.getOwner())
      .Case<GroupedLinearOp, ActivationOp, QuantizeOp, DequantizeOp,
            RelayoutOp>([&](auto op) { return op.isPerRow(use); })
      .Default(true);
}

static LogicalResult join(Value &known, Value other, Operation *op) {
  if (!known)
    known = other;
  if (!other || known == other)
    return success();
  Value mask = keepIfMasked(known) ? known : keepIfMasked(other);
  if (!mask)
    return success();
  Value second = mask == known ? other : known;
  InFlightDiagnostic error =
      op->emitOpError("has no derivative: expected rows with masked groups to "
                      "have only those, but they also have another ")
      << second.getType();
  error.attachNote(mask.getLoc()) << "the masked groups";
  return error;
}

LogicalResult Masks::compute(ArrayRef<Operation *> ops,
                             function_ref<bool(Value)> isActive) {
  for (Operation *op : ops) {
    Value selector = getSelector(op);
    for (Value result : op->getResults())
      if (failed(join(selector, ofValues.lookup(result), op)))
        return failure();
    ofOps[op] = selector;
    for (OpOperand &use : op->getOpOperands())
      if (isActive(use.get()) && hasRowsOfOp(use) &&
          failed(join(ofValues[use.get()], selector, op)))
        return failure();
  }
  return success();
}

Value Masks::lookup(Value value) const {
  return keepIfMasked(ofValues.lookup(value));
}

Value Masks::lookup(Operation *op) const {
  return keepIfMasked(ofOps.lookup(op));
}

Value moe::findMaskOfUses(Value value) {
  for (OpOperand &use : value.getUses())
    if (Value mask = keepIfMasked(getGroupsOfUse(use)))
      return mask;
  return {};
}

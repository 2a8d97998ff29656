//===- ActivationDraft.cpp - Builds a moe.activation piece by piece -------===//

#include "ActivationDraft.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace mlir::moe;

SmallVector<Value, 2> ActivationDraft::addInput(Value tensor, Role role) {
  SmallVector<Value, 2> arguments;
  for (int i = 0; i < (role == Role::Pair ? 2 : 1); ++i)
    arguments.push_back(
        body->addArgument(scalars.getF32Type(), scalars.getLoc()));
  inputs.push_back({tensor, role, arguments});
  return arguments;
}

IRMapping ActivationDraft::addCopyOf(ActivationOp op) {
  IRMapping copies;
  for (auto [index, input] : llvm::enumerate(op.getInputs()))
    copies.map(op.getInputArguments(index),
               addInput(input, op.getInputRole(index)));
  for (Operation &scalarOp : op.getBody()->without_terminator())
    scalars.clone(scalarOp, copies);
  return copies;
}

unsigned ActivationDraft::addResult(Type type, Role role, ValueRange values) {
  resultTypes.push_back(type);
  resultRoles.push_back(role);
  llvm::append_range(yielded, values);
  return resultTypes.size() - 1;
}

void ActivationDraft::dropUnreadInputs() {
  auto isRead = [](const Input &input) {
    return llvm::any_of(input.arguments,
                        [](Value value) { return !value.use_empty(); });
  };
  bool hasOnlyRows = llvm::none_of(
      inputs, [](const Input &input) { return coversGrid(input.role); });
  auto setsGrid = [&](const Input &input) {
    return hasOnlyRows || coversGrid(input.role);
  };
  bool hasGrid = llvm::any_of(inputs, [&](const Input &input) {
    return isRead(input) && setsGrid(input);
  });

  SmallVector<Input> kept;
  for (const Input &input : inputs) {
    if (isRead(input) || (!hasGrid && setsGrid(input))) {
      hasGrid |= setsGrid(input);
      kept.push_back(input);
      continue;
    }
    body->eraseArguments(
        cast<BlockArgument>(input.arguments.front()).getArgNumber(),
        input.arguments.size());
  }
  inputs = std::move(kept);
}

ActivationOp ActivationDraft::finish(OpBuilder &builder, Value groups,
                                     IntegerAttr interleave) {
  YieldOp::create(scalars, yielded);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body)))
    if (op.use_empty() && !isa<YieldOp>(op))
      op.erase();
  dropUnreadInputs();

  bool hasPair = false;
  auto getRoleAttr = [&](Role role) -> Attribute {
    hasPair |= role == Role::Pair;
    return RoleAttr::get(builder.getContext(), role);
  };
  SmallVector<Value> tensors;
  SmallVector<Attribute> inputRoles;
  for (const Input &input : inputs) {
    tensors.push_back(input.tensor);
    inputRoles.push_back(getRoleAttr(input.role));
  }
  ArrayAttr roles =
      builder.getArrayAttr(llvm::map_to_vector(resultRoles, getRoleAttr));
  auto op =
      ActivationOp::create(builder, scalars.getLoc(), resultTypes, tensors,
                           groups, builder.getArrayAttr(inputRoles), roles,
                           hasPair ? interleave : IntegerAttr());
  op.getRegion().push_back(body.release());

  IRRewriter rewriter(op);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
  return op;
}

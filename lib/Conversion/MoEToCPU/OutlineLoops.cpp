//===- OutlineLoops.cpp - Gives each nest of loops a function -------------===//

#include "OutlineLoops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moefuse/Runtime/ABI.h"

#include <unordered_set>

using namespace mlir;

/// The dots keep these functions apart from every C symbol.
constexpr StringLiteral kPrefix = "moefuse.loop.";

namespace {

struct HashBody {
  size_t operator()(func::FuncOp function) const {
    llvm::hash_code hash = hash_value(function.getFunctionType());
    function.getBody().walk([&](Operation *op) {
      hash = llvm::hash_combine(hash,
                                OperationEquivalence::computeHash(
                                    op, OperationEquivalence::ignoreHashValue,
                                    OperationEquivalence::ignoreHashValue,
                                    OperationEquivalence::IgnoreLocations));
    });
    return hash;
  }
};

struct HaveEqualBodies {
  bool operator()(func::FuncOp a, func::FuncOp b) const {
    return OperationEquivalence::isRegionEquivalentTo(
        &a.getBody(), &b.getBody(), OperationEquivalence::IgnoreLocations);
  }
};

} // namespace

/// Copies `loop` into the empty `function`, and returns the arguments to pass.
static SmallVector<Value> copyInto(func::FuncOp function, Operation *loop) {
  SetVector<Value> used(llvm::from_range, loop->getOperands());
  getUsedValuesDefinedAbove(loop->getRegions(), used);

  ImplicitLocOpBuilder builder(loop->getLoc(), loop->getContext());
  Block *body = builder.createBlock(&function.getBody());
  IRMapping copies;
  SmallVector<Value> arguments;
  for (Value value : used) {
    if (matchPattern(value, m_Constant())) {
      builder.clone(*value.getDefiningOp(), copies);
    } else {
      copies.map(value, body->addArgument(value.getType(), value.getLoc()));
      arguments.push_back(value);
    }
  }
  builder.clone(*loop, copies);
  Value ok = arith::ConstantIntOp::create(builder, MOEFUSE_RT_OK, 32);
  func::ReturnOp::create(builder, ok);
  function.setType(
      builder.getFunctionType(body->getArgumentTypes(), ok.getType()));
  return arguments;
}

SmallVector<func::FuncOp> moe::outlineLoops(ArrayRef<func::FuncOp> callers) {
  SmallVector<Operation *> loops;
  for (func::FuncOp caller : callers)
    for (Operation &op : caller.getOps())
      if (isa<scf::ForOp, scf::IfOp>(op) && op.getNumResults() == 0)
        loops.push_back(&op);

  std::unordered_set<func::FuncOp, HashBody, HaveEqualBodies> distinct;
  SmallVector<func::FuncOp> outlined;
  for (Operation *loop : loops) {
    ImplicitLocOpBuilder builder(loop->getLoc(), loop->getParentOp());
    auto function =
        func::FuncOp::create(builder, (kPrefix + Twine(outlined.size())).str(),
                             builder.getFunctionType({}, {}));
    function.setPrivate();
    function->setAttr("llvm.linkage", builder.getAttr<LLVM::LinkageAttr>(
                                          LLVM::Linkage::Internal));
    function->setAttr("passthrough", builder.getStrArrayAttr({"noinline"}));

    builder.setInsertionPointAfter(loop);
    SmallVector<Value> arguments = copyInto(function, loop);
    auto [callee, isNew] = distinct.insert(function);
    func::CallOp::create(builder, *callee, arguments);
    loop->erase();
    if (isNew)
      outlined.push_back(function);
    else
      function.erase();
  }
  return outlined;
}

bool moe::callsOutlinedLoop(Operation *op) {
  auto call = dyn_cast<func::CallOp>(op);
  return call && call.getCallee().starts_with(kPrefix);
}

//===- Pass.cpp - The pass moe-import-stablehlo ---------------------------===//

#include "Import.h"
#include "Steps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Remarks.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moefuse/Conversion/StableHLOToMoE/Passes.h"
#include "moefuse/Dialect/IR/MoE.h"

namespace mlir::moe {
#define GEN_PASS_DEF_IMPORTSTABLEHLOPASS
#include "moefuse/Conversion/StableHLOToMoE/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

namespace {

/// What the blocks of one function share.
struct Tally {
  /// Nested calls can multiply without bound.
  int64_t inliningBudget = 1 << 20;
  /// The leftovers that got no remark of their own.
  unsigned others = 0;
};

class ImportStableHLOPass
    : public moe::impl::ImportStableHLOPassBase<ImportStableHLOPass> {
public:
  using Base::Base;

  void runOnOperation() override;

private:
  LogicalResult importFunction(func::FuncOp function,
                               const SymbolTable &symbols);
  LogicalResult importRegion(Region &region, const SymbolTable &symbols,
                             Tally &tally);
  LogicalResult importBlock(Block &block, const SymbolTable &symbols,
                            Tally &tally);
  unsigned reportLeftovers(Block &block, const Steps &steps,
                           const Integers &integers, const Findings &findings);
  void report(Location loc, const Twine &message);
};

} // namespace

static bool isMoEOp(Operation *op) {
  return op && isa_and_present<MoEDialect>(op->getDialect());
}

static bool isLeftover(Operation &op) {
  return !isMoEOp(&op) && &op != &op.getBlock()->back();
}

static bool holdsLeftovers(func::FuncOp function) {
  return llvm::any_of(function.getOps(), [](Operation &op) {
    return !isMoEOp(&op) && !isa<func::ReturnOp>(op);
  });
}

static LogicalResult readSteps(Block &block, Integers &integers, Steps &steps,
                               Findings &findings) {
  for (Operation &op : block) {
    if (auto linear = dyn_cast<GroupedLinearOp>(op))
      integers.equateRows(linear.getInput(), linear.getResult());
    GenericOp generic(&op, findings);
    integers.read(generic);
    if (!findings.hasErrors)
      steps.read(generic);
    if (findings.hasErrors)
      return failure();
  }
  return success();
}

/// Erases the unused ops that are known to have no effect.
static void eraseUnused(Block &block, const Integers &integers,
                        const Steps &steps) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.getNumResults() == 1 && op.use_empty() &&
        (steps.lookup(op.getResult(0)) || integers.isKnown(&op) ||
         isShardingConstraint(&op) ||
         getEffectiveName(&op) == "stablehlo.transpose"))
      op.erase();
}

/// Whatever runs the rest of a function that is partly imported needs its
/// assertions.
static void eraseAssertionsIfAlone(Block &block, const Integers &integers) {
  if (llvm::any_of(block, [&](Operation &op) {
        return isLeftover(op) && !integers.isKnown(&op) &&
               !integers.isRedundantAssertion(&op);
      }))
    return;
  for (Operation &op : llvm::make_early_inc_range(block))
    if (integers.isRedundantAssertion(&op))
      op.erase();
}

void ImportStableHLOPass::report(Location loc, const Twine &message) {
  if (strict) {
    emitError(loc, message);
    return signalPassFailure();
  }
  constexpr auto options =
      remark::RemarkOpts::name("Leftover").category("moe-import");
  if (auto inFlight = remark::missed(loc, options))
    inFlight << message.str();
  else
    emitRemark(loc, message);
}

/// A whole model has thousands of other ops, so only those at which the import
/// stopped get a remark each. Returns the number of the rest.
unsigned ImportStableHLOPass::reportLeftovers(Block &block, const Steps &steps,
                                              const Integers &integers,
                                              const Findings &findings) {
  unsigned others = 0;
  // The results of moe ops, and of the steps that follow from them.
  DenseSet<Value> reached;
  for (Operation &op : block) {
    if (isMoEOp(&op))
      reached.insert_range(op.getResults());
    if (!isLeftover(op))
      continue;
    bool isReached = llvm::any_of(op.getOperands(), [&](Value operand) {
      return reached.contains(operand);
    });
    std::string reason = findings.reasons.lookup(&op);
    if (reason.empty() && op.getNumResults() == 1 &&
        steps.lookup(op.getResult(0))) {
      if (isReached)
        reached.insert(op.getResult(0));
      ++others;
    } else if (isReached || isRaggedDot(&op) ||
               llvm::any_of(op.getUsers(), isMoEOp) ||
               (op.getNumResults() == 0 && !reason.empty() &&
                !integers.isRedundantAssertion(&op))) {
      report(op.getLoc(),
             "not imported: " + getEffectiveName(&op) + " stays because " +
                 (reason.empty() ? "no moe op does its work" : reason));
    } else {
      ++others;
    }
  }
  return others;
}

LogicalResult ImportStableHLOPass::importBlock(Block &block,
                                               const SymbolTable &symbols,
                                               Tally &tally) {
  Findings findings;
  Integers integers;
  Steps steps(integers);
  inlineCalls(block, symbols, tally.inliningBudget, findings);
  importRaggedDots(block, roundDots, findings);
  if (findings.hasErrors || failed(readSteps(block, integers, steps, findings)))
    return failure();
  SmallVector<Operation *> activations =
      buildActivations(block, steps, integers, findings);
  eraseUnused(block, integers, steps);
  eraseAssertionsIfAlone(block, integers);
  eraseUnused(block, integers, steps);
  for (Operation *activation : activations)
    skipDeadRows(activation);
  tally.others += reportLeftovers(block, steps, integers, findings);

  for (Operation &op : block)
    for (Region &region : op.getRegions())
      if (failed(importRegion(region, symbols, tally)))
        return failure();
  return success();
}

/// Whether `region` is the body of a loop, a branch or a shard_map. No verifier
/// has checked that it defines each value before its uses.
static bool isStraightLineBody(Region &region) {
  if (!llvm::is_contained({"stablehlo.while", "stablehlo.case", "stablehlo.if",
                           "sdy.manual_computation"},
                          getEffectiveName(region.getParentOp())) ||
      !region.hasOneBlock() || region.front().empty() ||
      region.front().back().getNumResults() != 0)
    return false;
  Block &block = region.front();
  return llvm::all_of(block, [&](Operation &op) {
    return llvm::all_of(op.getUsers(), [&](Operation *user) {
      Operation *holder = block.findAncestorOpInBlock(*user);
      return holder && op.isBeforeInBlock(holder);
    });
  });
}

/// jax.export hoists a body's constants, where its activations cannot see them.
static void copyCapturedConstants(Region &region) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(region, region, captured);
  auto builder = OpBuilder::atBlockBegin(&region.front());
  for (Value value : captured) {
    Operation *op = value.getDefiningOp();
    if (op && getEffectiveName(op) == "stablehlo.constant" &&
        op->getNumResults() == 1)
      replaceAllUsesInRegionWith(value, builder.clone(*op)->getResult(0),
                                 region);
  }
}

LogicalResult ImportStableHLOPass::importRegion(Region &region,
                                                const SymbolTable &symbols,
                                                Tally &tally) {
  if (isStraightLineBody(region) &&
      llvm::any_of(region.front(), [&](Operation &op) {
        return reachesRaggedDot(&op, symbols);
      })) {
    copyCapturedConstants(region);
    return importBlock(region.front(), symbols, tally);
  }
  region.walk([&](Operation *nested) {
    if (isRaggedDot(nested))
      report(nested->getLoc(),
             "not imported: chlo.ragged_dot stays because it lies inside " +
                 getEffectiveName(region.getParentOp()));
  });
  return success();
}

LogicalResult ImportStableHLOPass::importFunction(func::FuncOp function,
                                                  const SymbolTable &symbols) {
  Block &block = function.front();
  if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(block.back())) {
    report(function.getLoc(), "not imported: @" + function.getName() +
                                  " is not one block that ends in func.return");
    return success();
  }
  Tally tally;
  if (failed(importBlock(block, symbols, tally)))
    return failure();
  if (tally.others > 0)
    report(function.getLoc(),
           "not imported: " + Twine(tally.others) + " more " +
               (tally.others == 1 ? "op" : "ops") + " of @" +
               function.getName() +
               ", apart from the ragged dots or needed by what stays");
  return success();
}

void ImportStableHLOPass::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTable symbols(module);
  if (!reachesRaggedDot(module, symbols)) {
    if (llvm::any_of(module.getOps<func::FuncOp>(), holdsLeftovers))
      report(module.getLoc(),
             "not imported: the module has no ragged dot; JAX emits one only "
             "when it lowers or exports for cuda or tpu");
    return markAllAnalysesPreserved();
  }

  // A private function outlasts inlining if it is recursive, or if an unknown
  // op refers to it.
  for (bool isPrivate : {false, true}) {
    for (auto function : module.getOps<func::FuncOp>())
      if (function.isPrivate() == isPrivate && !function.isExternal() &&
          reachesRaggedDot(function, symbols) &&
          failed(importFunction(function, symbols)))
        signalPassFailure();
    eraseUnreachedFunctions(module, symbols);
  }
  if (llvm::none_of(module.getOps<func::FuncOp>(), holdsLeftovers))
    adoptInterface(module);
}

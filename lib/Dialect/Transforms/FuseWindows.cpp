//===- FuseWindows.cpp - Fuses linear -> activation -> linear -------------===//
//
// The patterns match structure alone: which linears feed an activation, and
// which it feeds. So they serve any activation, and a backward window as well
// as a forward one.
//
//===----------------------------------------------------------------------===//

#include "Fusion.h"
#include "Wrap.h"
#include "moefuse/Analysis/BiasGradient.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Why `linear` cannot be in a window by `groups` with `op`, on any backend.
/// The ops' verifiers have seen to it that the widths chain.
static std::optional<std::string> findMismatch(GroupedLinearOp linear,
                                               Operation *op, Value groups) {
  if (linear->getBlock() != op->getBlock())
    return "it is in another block than the activation";
  if (linear.getGroups() != groups)
    return "it uses other groups than the rest of the window";
  return std::nullopt;
}

/// Whether every result of `op` is a sum.
static bool isReduction(ActivationOp op) {
  return llvm::none_of(llvm::seq(op.getNumResults()), [&](unsigned index) {
    return coversGrid(op.getResultRole(index));
  });
}

namespace {

/// What became of the window around one activation.
struct Decision {
  /// How many linears joined it, on either side.
  unsigned producers = 0, consumers = 0;
  /// Why the others did not.
  SmallVector<std::string, 1> obstacles;
  /// The linears that feed it from another input than its producers', and so
  /// are GEMMs of their own.
  SmallVector<std::string, 1> outsiders;

  void decline(GroupedLinearOp linear, const std::string &reason) {
    obstacles.push_back(describe(linear) + " stays apart because " + reason);
  }
};

/// What the patterns share.
struct Fusion {
  TargetAttr target;
  const Backend &backend;
  llvm::MapVector<ActivationOp, Decision> decisions;
};

/// Makes an activation the epilogue of the linears that feed it.
///
///   %h = moe.grouped_linear          %a = moe.fused {
///   %a = moe.activation (%h)    =>     %h = moe.grouped_linear
///                                      moe.activation (%h) }
class FuseProducers : public OpRewritePattern<ActivationOp> {
public:
  FuseProducers(MLIRContext *context, Fusion &fusion)
      : OpRewritePattern(context), fusion(fusion) {}

  LogicalResult matchAndRewrite(ActivationOp activation,
                                PatternRewriter &rewriter) const override {
    if (activation->getParentOfType<FusedOp>())
      return rewriter.notifyMatchFailure(activation, "already fused");
    if (matchBiasGradient(activation))
      return rewriter.notifyMatchFailure(activation, "it belongs to a wgrad");
    SmallVector<GroupedLinearOp, 2> candidates = findProducers(activation);
    if (candidates.empty()) {
      if (!isReduction(activation))
        noteTakenProducers(activation);
      return rewriter.notifyMatchFailure(activation, "no free linear feeds it");
    }

    Decision &decision = fusion.decisions[activation];
    // All may fit where one alone does not: the rest would have to be loaded.
    KernelOps accepted{candidates, activation};
    if (findObstacle(accepted))
      accepted = acceptInTurn(candidates, activation, decision);
    if (accepted.linears.empty())
      return rewriter.notifyMatchFailure(activation, decision.obstacles[0]);

    decision.producers = accepted.linears.size();
    wrapInFused(rewriter, getMembers(accepted), fusion.backend.name,
                activation.getLoc());
    return success();
  }

private:
  /// The linears behind the each and pair inputs. Those that nothing else uses
  /// come first, since fusing them saves a write as well as a read. A
  /// reduction has only those, and leaves the others to their other users.
  static SmallVector<GroupedLinearOp> findProducers(ActivationOp activation) {
    SmallVector<GroupedLinearOp> linears, shared;
    for (auto [index, input] : llvm::enumerate(activation.getInputs())) {
      auto linear = input.getDefiningOp<GroupedLinearOp>();
      if (linear && coversGrid(activation.getInputRole(index)) &&
          !llvm::is_contained(shared, linear))
        (linear->hasOneUse() ? linears : shared).push_back(linear);
    }
    if (!isReduction(activation))
      linears.append(shared);
    return linears;
  }

  /// Records a window that lost its linears to an earlier activation.
  void noteTakenProducers(ActivationOp activation) const {
    for (Value input : activation.getInputs())
      if (auto linear = getYielded(input).getDefiningOp<GroupedLinearOp>();
          linear && linear->getParentOfType<FusedOp>())
        fusion.decisions[activation].decline(
            linear, "it is fused with another activation");
  }

  static SmallVector<Operation *> getMembers(const KernelOps &ops) {
    SmallVector<Operation *> members(ops.linears.begin(), ops.linears.end());
    members.push_back(ops.activation);
    return members;
  }

  KernelOps acceptInTurn(ArrayRef<GroupedLinearOp> candidates,
                         ActivationOp activation, Decision &decision) const {
    KernelOps accepted{{}, activation};
    for (GroupedLinearOp linear : candidates) {
      if (!accepted.linears.empty() &&
          linear.getInput() != accepted.linears.front().getInput()) {
        decision.outsiders.push_back(describe(linear));
        continue;
      }
      accepted.linears.push_back(linear);
      if (std::optional<std::string> obstacle = findObstacle(accepted)) {
        accepted.linears.pop_back();
        decision.decline(linear, *obstacle);
      }
    }
    return accepted;
  }

  std::optional<std::string> findObstacle(KernelOps &ops) const {
    Value groups = ops.activation.getGroups();
    if (!groups)
      groups = ops.linears.front().getGroups();
    for (GroupedLinearOp linear : ops.linears)
      if (std::optional<std::string> mismatch =
              findMismatch(linear, ops.activation, groups))
        return mismatch;
    if (std::optional<std::string> cycle = findOrderObstacle(getMembers(ops)))
      return cycle;
    return fusion.backend.findObstacle(ops, fusion.target);
  }

  Fusion &fusion;
};

/// Completes a window with the linears that its activation feeds.
///
///   %a = moe.fused { ... }           %y = moe.fused {
///   %y = moe.grouped_linear %a   =>    %a = ...
///                                      moe.grouped_linear %a }
class FuseConsumers : public OpRewritePattern<FusedOp> {
public:
  FuseConsumers(MLIRContext *context, Fusion &fusion)
      : OpRewritePattern(context), fusion(fusion) {}

  LogicalResult matchAndRewrite(FusedOp fused,
                                PatternRewriter &rewriter) const override {
    auto activations = fused.getOps<ActivationOp>();
    auto *entry = activations.empty()
                      ? fusion.decisions.end()
                      : fusion.decisions.find(*activations.begin());
    if (entry == fusion.decisions.end())
      return rewriter.notifyMatchFailure(fused, "decided by an earlier run");
    auto &[activation, decision] = *entry;

    SmallVector<Operation *> members = {fused};
    for (GroupedLinearOp linear : findConsumers(fused, activation)) {
      members.push_back(linear);
      if (std::optional<std::string> obstacle = findObstacle(members)) {
        members.pop_back();
        decision.decline(linear, *obstacle);
      }
    }
    decision.consumers = members.size() - 1;
    if (decision.consumers == 0)
      return rewriter.notifyMatchFailure(fused, "no linear can follow");
    wrapInFused(rewriter, members, fusion.backend.name, fused.getLoc());
    return success();
  }

private:
  /// The unfused linears whose input is a result of `activation`, in order.
  static SmallVector<GroupedLinearOp> findConsumers(FusedOp fused,
                                                    ActivationOp activation) {
    SmallVector<GroupedLinearOp> linears;
    fused->getParentRegion()->walk([&](GroupedLinearOp linear) {
      if (getYielded(linear.getInput()).getDefiningOp() == activation &&
          !linear->getParentOfType<FusedOp>())
        linears.push_back(linear);
    });
    return linears;
  }

  /// Checks `members`, which passed without the last one.
  std::optional<std::string> findObstacle(ArrayRef<Operation *> members) const {
    auto fused = cast<FusedOp>(members.front());
    auto linear = cast<GroupedLinearOp>(members.back());
    GroupedLinearOp producer = *fused.getOps<GroupedLinearOp>().begin();
    if (std::optional<std::string> mismatch =
            findMismatch(linear, fused, producer.getGroups()))
      return mismatch;
    if (std::optional<std::string> cycle = findOrderObstacle(members))
      return cycle;
    return fusion.backend.findObstacle({{linear}, {}}, fusion.target);
  }

  Fusion &fusion;
};

} // namespace

static std::string explain(const Decision &decision, StringRef backend) {
  std::string obstacles = llvm::join(decision.obstacles, "; ");
  if (decision.producers == 0)
    return "not fused: " + obstacles;

  auto linears = [](unsigned count) {
    return count == 1 ? "linear" : std::to_string(count) + " linears";
  };
  std::string window = linears(decision.producers) + " -> activation";
  if (decision.consumers > 0)
    window += " -> " + linears(decision.consumers);
  window += " for backend " + backend.str();
  for (const std::string &outsider : decision.outsiders)
    window += "; " + outsider + " reads another input, so it runs before";
  return obstacles.empty() ? "fused " + window
                           : "partly fused: " + window + "; " + obstacles;
}

SmallVector<Verdict> moe::fuseWindows(Operation *root, const Backend &backend,
                                      TargetAttr target) {
  // Producers go first everywhere: a linear between two activations gains more
  // from taking the second as its epilogue than from joining the first.
  Fusion fusion{target, backend, {}};
  applyOnce<FuseProducers, ActivationOp>(root, fusion);
  applyOnce<FuseConsumers, FusedOp>(root, fusion);

  SmallVector<Verdict> verdicts;
  for (auto &[activation, decision] : fusion.decisions)
    verdicts.push_back({activation.getLoc(), decision.obstacles.empty(),
                        explain(decision, backend.name)});
  return verdicts;
}

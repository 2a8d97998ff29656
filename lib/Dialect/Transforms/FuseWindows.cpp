//===- FuseWindows.cpp - Fuses linear -> activation -> linear -------------===//
//
// The patterns match structure alone: which linears feed an activation, and
// which it feeds, directly or through a quantizer. So they serve any activation
// and any recipe, and a backward window as well as a forward one.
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
  /// That of the activation's kernel.
  StringRef backend;
  /// How many linears joined it, on either side.
  unsigned producers = 0, consumers = 0;
  bool hasQuantizers = false;
  /// Why the other ops did not.
  SmallVector<std::string, 1> obstacles;
  SmallVector<Detour, 0> detours;
  /// About the linears that rightly stay outside its moe.fused.
  SmallVector<std::string, 1> outsiders;

  void decline(GroupedLinearOp linear, const std::string &reason) {
    obstacles.push_back(describeApart(linear, reason));
  }
};

/// What the patterns share.
struct Fusion {
  const BackendChooser &backends;
  bool epilogues;
  llvm::MapVector<ActivationOp, Decision> decisions;
};

/// Makes an activation and its quantizers the epilogue of the linears that feed
/// it, or else one op of their own.
///
///   %h = moe.grouped_linear          %q = moe.fused {
///   %a = moe.activation (%h)    =>     %h = moe.grouped_linear
///   %q = moe.quantize %a               %a = moe.activation (%h)
///                                      moe.quantize %a }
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
    if (activation.isMasked())
      return rewriter.notifyMatchFailure(activation, "it is masked");

    KernelOps ops{{}, activation};
    addProducers(ops);
    addQuantizers(ops);
    if (ops.linears.empty() && ops.quantizers.empty())
      return rewriter.notifyMatchFailure(activation, "nothing can join it");

    Decision &decision = fusion.decisions[activation];
    decision.backend = fusion.backends.choose(ops).backend->name;
    decision.producers = ops.linears.size();
    decision.hasQuantizers = !ops.quantizers.empty();
    decision.detours = fusion.backends.findDetours(ops);
    wrapInFused(rewriter, ops.getMembers(), decision.backend,
                activation.getLoc());
    return success();
  }

private:
  void addProducers(KernelOps &ops) const {
    ActivationOp activation = ops.activation;
    SmallVector<GroupedLinearOp, 2> candidates = findProducers(activation);
    if (candidates.empty()) {
      if (!isReduction(activation))
        noteTakenProducers(activation);
      return;
    }
    if (!fusion.epilogues) {
      for (GroupedLinearOp linear : candidates)
        fusion.decisions[activation].decline(linear,
                                             "epilogues are turned off");
      return;
    }
    // All may fit where one alone does not: the rest would have to be loaded.
    ops.linears = candidates;
    if (findObstacle(ops))
      ops = acceptInTurn(candidates, activation, fusion.decisions[activation]);
  }

  void addQuantizers(KernelOps &ops) const {
    ActivationOp activation = ops.activation;
    SmallVector<QuantizeOp> candidates;
    for (auto [index, result] : llvm::enumerate(activation.getResults()))
      if (coversGrid(activation.getResultRole(index)))
        candidates.append(findQuantizers(result, activation->getBlock()));
    for (std::string &obstacle :
         acceptQuantizers(ops, candidates, fusion.backends))
      fusion.decisions[activation].obstacles.push_back(std::move(obstacle));
  }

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
            linear, linear->getBlock()->getOps<ActivationOp>().empty()
                        ? "it is fused already"
                        : "it is fused with another activation");
  }

  KernelOps acceptInTurn(ArrayRef<GroupedLinearOp> candidates,
                         ActivationOp activation, Decision &decision) const {
    KernelOps accepted{{}, activation};
    for (GroupedLinearOp linear : candidates) {
      if (!accepted.linears.empty() &&
          linear.getInput() != accepted.linears.front().getInput()) {
        decision.outsiders.push_back(describe(linear) +
                                     " reads another input, so it runs before");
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
    if (std::optional<std::string> cycle = findOrderObstacle(ops.getMembers()))
      return cycle;
    return fusion.backends.findObstacle(ops);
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
    if (decision.producers == 0)
      return rewriter.notifyMatchFailure(fused, "it holds no linear");

    SmallVector<Operation *> members = {fused};
    for (GroupedLinearOp linear : findConsumers(fused, activation)) {
      members.push_back(linear);
      if (std::optional<std::string> obstacle = findObstacle(members)) {
        members.pop_back();
        decision.decline(linear, *obstacle);
        continue;
      }
      // It is a kernel of its own anyway, so another backend loses nothing.
      ++decision.consumers;
      StringRef backend =
          fusion.backends.choose(KernelOps::get(linear)).backend->name;
      if (backend != decision.backend) {
        members.pop_back();
        decision.outsiders.push_back(describe(linear) + " follows on backend " +
                                     backend.str());
      }
    }
    if (members.size() == 1)
      return rewriter.notifyMatchFailure(fused, "no linear can follow");
    wrapInFused(rewriter, members, decision.backend, fused.getLoc());
    return success();
  }

private:
  /// The unfused linears whose input is a result of `activation`, as it is or
  /// as `fused` quantizes it, in order.
  static SmallVector<GroupedLinearOp> findConsumers(FusedOp fused,
                                                    ActivationOp activation) {
    SmallVector<GroupedLinearOp> linears;
    for (Operation *user : getUsersInOrder(fused.getResults())) {
      auto linear = dyn_cast<GroupedLinearOp>(user);
      if (!linear)
        continue;
      Operation *source = getYielded(linear.getInput()).getDefiningOp();
      bool isFed =
          source == activation || (isa_and_present<QuantizeOp>(source) &&
                                   source->getParentOp() == fused);
      if (isFed && !linear->getParentOfType<FusedOp>())
        linears.push_back(linear);
    }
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
    return fusion.backends.findObstacle({{linear}, {}});
  }

  Fusion &fusion;
};

} // namespace

static Verdict judge(ActivationOp activation, const Decision &decision) {
  std::string obstacles = llvm::join(decision.obstacles, "; ");
  if (decision.producers == 0 && !decision.hasQuantizers)
    return {activation.getLoc(), /*isWhole=*/false, "not fused: " + obstacles};

  auto linears = [](unsigned count) {
    return count == 1 ? "linear" : std::to_string(count) + " linears";
  };
  std::string window = "activation";
  if (decision.producers > 0)
    window = linears(decision.producers) + " -> " + window;
  if (decision.hasQuantizers)
    window += " -> quantize";
  if (decision.consumers > 0)
    window += " -> " + linears(decision.consumers);
  window += " for backend " + decision.backend.str();
  for (const std::string &outsider : decision.outsiders)
    window += "; " + outsider;

  bool isWhole = obstacles.empty();
  for (const Detour &detour : decision.detours) {
    window += "; " + detour.message;
    isWhole &= !detour.isMissed;
  }
  if (!obstacles.empty())
    window += "; " + obstacles;
  return {activation.getLoc(), isWhole,
          (isWhole ? "fused " : "partly fused: ") + window};
}

SmallVector<Verdict> moe::fuseWindows(Operation *root,
                                      const BackendChooser &backends,
                                      bool epilogues) {
  // Producers go first everywhere: a linear between two activations gains more
  // from taking the second as its epilogue than from joining the first.
  Fusion fusion{backends, epilogues, {}};
  applyOnce<FuseProducers, ActivationOp>(root, fusion);
  applyOnce<FuseConsumers, FusedOp>(root, fusion);

  SmallVector<Verdict> verdicts;
  for (auto &[activation, decision] : fusion.decisions)
    verdicts.push_back(judge(activation, decision));
  return verdicts;
}

//===- FuseBiasGradients.cpp - Lets a bias's gradient ride on a wgrad -----===//

#include "Fusion.h"
#include "Wrap.h"
#include "moefuse/Analysis/BiasGradient.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;

namespace {

/// Saves a pass over the gradient, which the wgrad loads anyway.
///
///   %dw = moe.grouped_wgrad %dy, %x         %dw, %db = moe.fused {
///   %db = moe.activation (%dy) -> group  =>   moe.grouped_wgrad %dy, %x
///                                             moe.activation (%dy) -> group }
class JoinWgrad : public OpRewritePattern<ActivationOp> {
public:
  JoinWgrad(MLIRContext *context, FusionRun &fusion)
      : OpRewritePattern(context), fusion(fusion) {}

  LogicalResult matchAndRewrite(ActivationOp activation,
                                PatternRewriter &rewriter) const override {
    std::optional<BiasGradient> bias = matchBiasGradient(activation);
    if (!bias || activation->getParentOfType<FusedOp>())
      return rewriter.notifyMatchFailure(activation, "no free bias gradient");

    SmallVector<std::string, 1> obstacles;
    for (GroupedWgradOp wgrad : findWgrads(activation, bias->gradient)) {
      if (std::optional<std::string> reason = findObstacle(wgrad, activation)) {
        obstacles.push_back(describeApart(wgrad, *reason));
        continue;
      }
      StringRef backend =
          fusion.backends.choose(KernelOps::get(wgrad)).backend->name;
      wrapInFused(rewriter, {wgrad, activation}, backend, wgrad.getLoc());
      fusion.verdicts.push_back(
          {activation.getLoc(), /*isWhole=*/true,
           "fused wgrad and bias gradient for backend " + backend.str()});
      return success();
    }
    if (!obstacles.empty())
      fusion.verdicts.push_back({activation.getLoc(), /*isWhole=*/false,
                                 "not fused: " + llvm::join(obstacles, "; ")});
    return rewriter.notifyMatchFailure(activation, "no wgrad can take it");
  }

private:
  /// The unfused wgrads that sum `gradient` over the same groups, in order.
  static SmallVector<GroupedWgradOp> findWgrads(ActivationOp activation,
                                                Value gradient) {
    SmallVector<GroupedWgradOp> wgrads;
    for (Operation *user : getUsersInOrder(gradient))
      if (auto wgrad = dyn_cast<GroupedWgradOp>(user);
          wgrad && user->getBlock() == activation->getBlock() &&
          wgrad.getGradient() == gradient &&
          wgrad.getGroups() == activation.getGroups())
        wgrads.push_back(wgrad);
    return wgrads;
  }

  std::optional<std::string> findObstacle(GroupedWgradOp wgrad,
                                          ActivationOp activation) const {
    if (std::optional<std::string> cycle =
            findOrderObstacle({wgrad, activation}))
      return cycle;
    return fusion.backends.findObstacle({{}, activation, wgrad});
  }

  FusionRun &fusion;
};

} // namespace

SmallVector<Verdict> moe::fuseBiasGradients(Operation *root,
                                            const BackendChooser &backends) {
  FusionRun fusion{backends, {}};
  applyOnce<JoinWgrad, ActivationOp>(root, fusion);
  return std::move(fusion.verdicts);
}

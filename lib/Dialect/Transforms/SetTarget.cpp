//===- SetTarget.cpp - Records the target on the module -------------------===//

#include "moefuse/Dialect/Transforms/Passes.h"
#include "moefuse/Target/Backend.h"
#include "moefuse/Target/Target.h"

namespace mlir::moe {
#define GEN_PASS_DEF_SETTARGETPASS
#include "moefuse/Dialect/Transforms/Passes.h.inc"

namespace {
struct SetTargetPass : impl::SetTargetPassBase<SetTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<TargetAttr> resolved = resolveTarget(getOperation(), target);
    if (failed(resolved) ||
        failed(selectBackend(getOperation().getLoc(), backend, *resolved)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::moe

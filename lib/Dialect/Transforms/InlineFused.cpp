//===- InlineFused.cpp - Undoes fusion ------------------------------------===//

#include "Wrap.h"
#include "mlir/IR/PatternMatch.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Dialect/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_INLINEFUSEDPASS
#include "moefuse/Dialect/Transforms/Passes.h.inc"

namespace {
struct InlineFusedPass : impl::InlineFusedPassBase<InlineFusedPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](FusedOp fused) { inlineFused(rewriter, fused); });
  }
};
} // namespace
} // namespace mlir::moe

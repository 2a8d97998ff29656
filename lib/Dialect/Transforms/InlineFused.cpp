//===- InlineFused.cpp - Undoes fusion ------------------------------------===//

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
    getOperation()->walk([&](FusedOp fused) {
      Operation *yield = fused.getBody()->getTerminator();
      rewriter.inlineBlockBefore(fused.getBody(), fused);
      rewriter.replaceOp(fused, yield->getOperands());
      rewriter.eraseOp(yield);
    });
  }
};
} // namespace
} // namespace mlir::moe

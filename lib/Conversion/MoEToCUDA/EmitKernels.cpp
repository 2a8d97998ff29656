//===- EmitKernels.cpp - Turns regions into CUDA and merges equal kernels -===//

#include "RegionEmitter.h"
#include "mlir/IR/Builders.h"
#include "moefuse/Conversion/MoEToCUDA/Passes.h"
#include "moefuse/Dialect/Launch/Launch.h"
#include "moefuse/Target/PointwiseNodes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::moe {
#define GEN_PASS_DEF_EMITKERNELSPASS
#include "moefuse/Conversion/MoEToCUDA/Passes.h.inc"

/// CUDA statements, or cuDNN's pointwise nodes.
static FailureOr<SmallVector<std::string>> emitLines(launch::KernelOp kernel) {
  Block &body = kernel.getRegion().front();
  moefuse::KernelSpec spec = kernel.parseSpec();
  if (spec.backend != moefuse::GemmBackend::CuDNN || spec.inputs.empty())
    return emitRegion(body);
  auto nodes = emitPointwiseNodes(body, body.getArgument(0), spec.preciseMath);
  if (!nodes)
    return emitError(kernel.getLoc(), toString(nodes.takeError()));
  return std::move(*nodes);
}

static LogicalResult replaceRegionWithSource(launch::KernelOp kernel) {
  Region &region = kernel.getRegion();
  if (region.empty())
    return success();
  FailureOr<SmallVector<std::string>> lines = emitLines(kernel);
  if (failed(lines))
    return failure();
  kernel.setSourceAttr(
      Builder(kernel).getStrArrayAttr(llvm::to_vector_of<StringRef>(*lines)));
  region.front().erase();
  return success();
}

namespace {
struct EmitKernelsPass : impl::EmitKernelsPassBase<EmitKernelsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    DenseMap<std::pair<Attribute, Attribute>, StringAttr> firstOfKind;
    DenseMap<StringAttr, StringAttr> replacements;
    for (auto kernel :
         llvm::make_early_inc_range(module.getOps<launch::KernelOp>())) {
      if (failed(replaceRegionWithSource(kernel)))
        return signalPassFailure();
      auto [first, isNew] = firstOfKind.try_emplace(
          {kernel.getSpecAttr(), kernel.getSourceAttr()},
          kernel.getSymNameAttr());
      if (isNew)
        continue;
      replacements[kernel.getSymNameAttr()] = first->second;
      kernel.erase();
    }
    auto redirect = [&](auto user) {
      if (StringAttr name = replacements.lookup(user.getKernelAttr().getAttr()))
        user.setKernelAttr(FlatSymbolRefAttr::get(name));
    };
    module.walk([&](Operation *op) {
      llvm::TypeSwitch<Operation *>(op).Case<launch::CallOp, launch::EnqueueOp>(
          redirect);
    });
  }
};
} // namespace
} // namespace mlir::moe

//===- Target.cpp - Names of targets --------------------------------------===//

#include "moefuse/Target/Target.h"

#include "mlir/IR/Builders.h"
#include "moefuse/Runtime/TilePlan.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::moe;

/// Returns null if `name` is no target.
static TargetAttr describeTarget(MLIRContext *context, StringRef name) {
  if (name == "sm_90a")
    return TargetAttr::get(context, name, moefuse::kHopperSharedMemory,
                           Builder(context).getStrArrayAttr({"tma", "wgmma"}));
  // Other GPUs get their details along with a backend that serves them.
  if (name == "cpu" || llvm::Regex("^sm_[0-9]{2,3}[af]?$").match(name))
    return TargetAttr::get(context, name, /*shared_memory=*/0, ArrayAttr());
  return {};
}

FailureOr<TargetAttr> moe::resolveTarget(ModuleOp module, StringRef name) {
  auto own = module->getAttrOfType<TargetAttr>(TargetAttr::moduleAttrName);
  if (own && (name.empty() || name == own.getArch()))
    return own;
  if (name.empty())
    return emitError(module.getLoc())
           << "no target: pass one, as in target=sm_90a, or give the module a "
              "moe.target attribute";

  TargetAttr target = describeTarget(module.getContext(), name);
  if (!target)
    return emitError(module.getLoc())
           << "unknown target '" << name
           << "': expected cpu or a GPU architecture such as sm_90a";
  module->setAttr(TargetAttr::moduleAttrName, target);
  return target;
}

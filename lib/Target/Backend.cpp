//===- Backend.cpp - Backends and what they can run -----------------------===//

#include "moefuse/Target/Backend.h"

#include "moefuse/Target/Hopper.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;

static std::optional<std::string> findHopperObstacle(const KernelOps &ops,
                                                     TargetAttr target) {
  auto plans = planHopperKernels(ops, target);
  if (plans)
    return std::nullopt;
  return toString(plans.takeError());
}

static std::optional<std::string> findCPUObstacle(const KernelOps &,
                                                  TargetAttr) {
  return std::nullopt;
}

/// In order of preference.
static constexpr Backend kBackends[] = {
    {"hopper", "sm_90a", findHopperObstacle},
    {"cpu", "cpu", findCPUObstacle},
};

static std::string listAll(StringLiteral Backend::*field) {
  return llvm::join(
      llvm::map_range(kBackends,
                      [&](const Backend &b) -> StringRef { return b.*field; }),
      ", ");
}

FailureOr<const Backend *> moe::selectBackend(Location loc, StringRef name,
                                              TargetAttr target) {
  StringRef arch = target.getArch();
  if (name == "auto") {
    for (const Backend &backend : kBackends)
      if (backend.arch == arch)
        return &backend;
    return emitError(loc) << "no backend serves target '" << arch
                          << "' yet; the targets with one are "
                          << listAll(&Backend::arch);
  }

  for (const Backend &backend : kBackends) {
    if (backend.name != name)
      continue;
    if (backend.arch == arch)
      return &backend;
    return emitError(loc) << "backend '" << name << "' needs target '"
                          << backend.arch << "', but got '" << arch << "'";
  }
  return emitError(loc) << "there is no backend '" << name
                        << "': expected one of auto, "
                        << listAll(&Backend::name);
}

//===- Source.cpp - Instantiates the kernels on a spec --------------------===//

#include "SourceWriter.h"

#include "moefuse/Runtime/QuantizePlan.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::rt;

static std::optional<std::string> getQuantizeName(const QuantizePlan &plan,
                                                  Phase phase) {
  if (phase == Phase::Finish && plan.hasSharedResult())
    return "moefuse_row_sums";
  if (phase != Phase::Finish && plan.hasMeasuredResult())
    return phase == Phase::Reset ? "moefuse_reset" : "moefuse_measure";
  return std::nullopt;
}

std::optional<std::string> rt::getFunctionName(const KernelSpec &spec,
                                               Phase phase) {
  if (runsOnCuDNN(spec)) {
    if (phase != Phase::Main && phase != Phase::Finish)
      return std::nullopt;
    return phase == Phase::Main ? "moefuse_prepare" : "moefuse_finish";
  }
  if (isDecode(spec))
    return phase == Phase::Main ? std::optional("moefuse_decode")
                                : std::nullopt;
  if (phase == Phase::Main)
    return "moefuse_" + getName(spec.kind);
  if (spec.kind == KernelKind::Quantize)
    return getQuantizeName(QuantizePlan(spec), phase);
  if (spec.kind == KernelKind::Route && phase == Phase::Measure)
    return "moefuse_count";
  if (!spec.isGemm() || phase == Phase::Measure)
    return std::nullopt;
  if (phase == Phase::Reset)
    return "moefuse_reset";
  if (std::any_of(spec.results.begin(), spec.results.end(),
                  [](const Port &port) { return port.role == PortRole::Row; }))
    return "moefuse_row_sums";
  return std::nullopt;
}

static void writeGroups(const KernelSpec &spec, SourceWriter &out) {
  out.member("Type kType", spell(spec.type));
  out.flag("kSourceHasEnds", spec.sourceHasEnds);
  out.endSpec("Groups");
  out.function(Phase::Main, "kBlockThreads", "GroupsParams",
               spec.hasGaps ? "computeMaskedGroups<Spec>"
                            : "computeGroups<Spec>");
}

std::string rt::generateSource(const KernelSpec &spec,
                               const std::string &region) {
  SourceWriter out(spec, region);
  if (runsOnCuDNN(spec)) {
    writeCuDNN(spec, out);
    return out.getText();
  }
  switch (spec.kind) {
  case KernelKind::Groups:
    writeGroups(spec, out);
    break;
  case KernelKind::Route:
    writeRoute(spec, out);
    break;
  case KernelKind::Gather:
  case KernelKind::Combine:
    writeMove(spec, out);
    break;
  case KernelKind::Activation:
  case KernelKind::GroupSum:
  case KernelKind::Quantize:
    writeStandalone(spec, out);
    break;
  case KernelKind::Linear:
    writeLinear(spec, out);
    break;
  case KernelKind::Wgrad:
    writeWgrad(spec, out);
    break;
  }
  return out.getText();
}

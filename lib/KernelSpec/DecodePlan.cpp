//===- DecodePlan.cpp - What the decode kernel takes, and how -------------===//

#include "Limits.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::limits;

bool moefuse::canDecode(const KernelSpec &spec) {
  if (spec.kind != KernelKind::Linear || spec.backend != GemmBackend::Hopper ||
      spec.hasGaps || spec.groups > kMaxSeparateExperts)
    return false;
  // Derivatives read matrices and sum rows. Inference does neither.
  return std::none_of(spec.inputs.begin() + spec.products.size(),
                      spec.inputs.end(), isFullWidth) &&
         std::all_of(spec.results.begin(), spec.results.end(), isFullWidth);
}

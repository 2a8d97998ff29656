//===- Plans.h - The plans of one GEMM in one context -----------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_CUDNN_PLANS_H
#define MOEFUSE_RUNTIME_CUDNN_PLANS_H

#include "Frontend.h"
#include "Gemms.h"

#include "moefuse/Runtime/CuDNN.h"

#include <map>
#include <mutex>

namespace moefuse::cudnn {

class Plans {
public:
  Plans(KernelSpec spec, std::string region)
      : spec(std::move(spec)), region(std::move(region)), scratch(this->spec) {}

  const ScratchPlan &getScratch() const { return scratch; }

  /// Builds the plan on its first use. It lives as long as this object.
  rt::Status get(const Extents &extents, const Plan *&plan);

private:
  const KernelSpec spec;
  const std::string region;
  const ScratchPlan scratch;
  std::mutex mutex;
  std::map<Extents, Plan> plans;
};

} // namespace moefuse::cudnn

#endif // MOEFUSE_RUNTIME_CUDNN_PLANS_H

//===- Launch.cpp - The runtime's entry point for kernels -----------------===//

#include "Launch.h"

#include "Version.h"

using namespace moefuse;
using namespace moefuse::rt;

Status Launch::enqueueGemm(int64_t maxTiles, void *params,
                           ExpertOffsets &offsets) const {
  if (!scratch)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT, "the workspace is null");
  device::CounterParams counter = {scratch};
  MOEFUSE_TRY(enqueue(Phase::Reset, 1, &counter));
  if (offsets.empty())
    offsets.push_back(0);
  void *both[] = {params, offsets.data()};
  return kernel.launch(Phase::Main, maxTiles, both, stream);
}

int32_t moefuse_rt_abi_version(void) { return MOEFUSE_RT_ABI_VERSION; }

int32_t moefuse_rt_launch(moefuse_rt_kernel *handle,
                          const moefuse_rt_tensor *operands, int64_t rows,
                          void *scratch, void *stream) {
  MOEFUSE_TRY(checkVersion(handle->abi_version));
  if (rows < 0 || rows > kMaxRows)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT,
                "the row count must be between 0 and " +
                    std::to_string(kMaxRows) + ", got " + std::to_string(rows));

  Kernel *kernel = nullptr;
  const LoadedKernel *loaded = nullptr;
  MOEFUSE_TRY(Kernel::get(*handle, rows, kernel));
  MOEFUSE_TRY(kernel->getLoaded(loaded));
  const KernelSpec &spec = kernel->getSpec();
  Launch launch{spec,
                *loaded,
                {spec, operands, rows},
                static_cast<int>(rows),
                static_cast<char *>(scratch),
                static_cast<CUstream>(stream)};
  if (runsOnCuDNN(spec))
    return launchCuDNN(launch);
  switch (spec.kind) {
  case KernelKind::Groups:
    return launchGroups(launch);
  case KernelKind::Route:
    return launchRoute(launch);
  case KernelKind::Gather:
  case KernelKind::Combine:
    return launchMove(launch);
  case KernelKind::Linear:
    return launchLinear(launch);
  case KernelKind::Wgrad:
    return launchWgrad(launch);
  case KernelKind::Quantize:
    return launchQuantize(launch);
  case KernelKind::Activation:
  case KernelKind::GroupSum:
    break;
  }
  return launchActivation(launch);
}

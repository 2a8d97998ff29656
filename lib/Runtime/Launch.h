//===- Launch.h - Launches for each kind of kernel --------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_LAUNCH_H
#define MOEFUSE_RUNTIME_LAUNCH_H

#include "Kernel.h"
#include "TensorMaps.h"

namespace moefuse::rt {

/// The arguments of moefuse_rt_launch, and the kernel that they are for.
struct Launch {
  const KernelSpec &spec;
  const LoadedKernel &kernel;
  OperandReader operands;
  int rows;
  char *scratch;
  CUstream stream;

  Status enqueue(Phase phase, int64_t blocks, void *params) const {
    return kernel.launch(phase, blocks, &params, stream);
  }

  /// Resets the tile counter, then starts at most a block for each tile.
  Status enqueueGemm(int64_t maxTiles, void *params,
                     ExpertOffsets &offsets) const;
};

Status launchGroups(Launch &launch);
Status launchRoute(Launch &launch);
/// Serves Gather and Combine.
Status launchMove(Launch &launch);
/// Also serves GroupSum.
Status launchActivation(Launch &launch);
Status launchQuantize(Launch &launch);
Status launchLinear(Launch &launch);
Status launchWgrad(Launch &launch);
Status launchCuDNN(Launch &launch);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_LAUNCH_H

//===- PortablePlan.h - How a portable GEMM divides its work ----*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_PORTABLEPLAN_H
#define MOEFUSE_RUNTIME_PORTABLEPLAN_H

#include "moefuse/Runtime/KernelSpec.h"

namespace moefuse {

/// What a portable GEMM keeps in shared memory, and so how it multiplies.
enum class Arithmetic : uint8_t {
  /// bf16 or f16, on the tensor cores.
  Halves,
  /// FP8 codes, on the tensor cores, scaled after each stage.
  Codes,
  /// f32, without the tensor cores. Quantized operands whose scales change
  /// within a stage, or whose contracted axis is not contiguous, become this.
  Floats
};

/// The sizes that the limits, the launch and the kernel all derive from a
/// portable GEMM's spec and tiling.
struct PortablePlan {
  PortablePlan(const KernelSpec &spec, const Tiling &tiling,
               int64_t sharedMemory);
  /// With the spec's own tiling and architecture.
  explicit PortablePlan(const KernelSpec &spec);

  Arithmetic arithmetic;
  /// Accumulator columns for each column of the activation: 2 if the GEMM
  /// yields gate and up, otherwise 1.
  int64_t planes;
  int64_t columnTiles;
  /// The accumulator columns of one warp, and the threads of a block.
  int64_t warpColumns, threads;
  /// The blocks that should share an SM.
  int64_t residentBlocks;
  /// The ring of operands. A stage is `depthBytes` deep.
  int64_t stages, depthBytes, stageBytes, sharedBytes;
  /// The results that are row sums, and the shares in which each is left.
  int64_t rowSums, rowShares;
};

} // namespace moefuse

#endif // MOEFUSE_RUNTIME_PORTABLEPLAN_H

//===- TilePlan.h - What follows from a GEMM's tiling -----------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_TILEPLAN_H
#define MOEFUSE_RUNTIME_TILEPLAN_H

#include "moefuse/Runtime/KernelSpec.h"

#include <array>

namespace moefuse {

/// The shared memory that an sm_90a thread block may use.
constexpr int64_t kHopperSharedMemory = 232448;
/// Operands move in square boxes with this many 16-bit elements on a side.
constexpr int64_t kBoxExtent = 64;
/// A box holds twice as many FP8 codes in a row.
constexpr int64_t kBoxCodes = 2 * kBoxExtent;
/// Region arguments plus yielded values in a GEMM's epilogue.
constexpr int64_t kMaxEpilogueSlots = 16;

constexpr int64_t divideCeil(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

/// The region arguments, or yielded values, that `ports` stand for.
int64_t countSlots(const std::vector<Port> &ports);

/// A quantized operand of a GEMM, by the GEMM's own axes: A's free axis is the
/// result's rows, and B's its columns.
struct ScaledOperand {
  DataType element;
  int64_t freeBlock, depthBlock;
};

/// Operands A and B of a GEMM with `formats`.
std::array<ScaledOperand, 2> getScaledOperands(const KernelSpec &spec);

/// Whether a GEMM's gathered operand is B, which only a wgrad's can be.
inline bool isBGathered(const KernelSpec &spec) {
  return spec.kind == KernelKind::Wgrad &&
         spec.gathered ==
             (spec.transposed ? Gathered::Gradient : Gathered::Input);
}

/// The sizes that the limits, the launch and the kernel all derive from a
/// GEMM's spec and tiling.
struct TilePlan {
  TilePlan(const KernelSpec &spec, const Tiling &tiling, int64_t sharedMemory);

  /// Accumulator columns for each column of the activation: 2 if the GEMM
  /// yields gate and up, otherwise 1.
  int64_t planes;
  /// A row of tiles is as even as whole boxes allow: `wideTiles` of them have
  /// `tileColumns` accumulator columns, and the rest `chunkStep` boxes fewer
  /// for each plane.
  int64_t columnTiles, wideTiles, tileColumns, chunkStep;
  /// Full-width values that the epilogue reads from memory.
  int64_t stagedInputs;
  int64_t rowSums;
  /// Whether an FP8 GEMM needs a scale for each column of B, not for each box.
  bool hasColumnScales;
  /// The ring of operands, and the scales that go with each of its stages.
  int64_t stages, stageBytes, stageScaleBytes;
  /// The output buffers of each warp, and the shared memory used in all.
  int64_t writerBuffers, sharedBytes;
};

/// Why `tiling` cannot run `spec`, or nothing if it can.
std::optional<std::string> findTilingViolation(const KernelSpec &spec,
                                               const Tiling &tiling,
                                               int64_t sharedMemory);

} // namespace moefuse

#endif // MOEFUSE_RUNTIME_TILEPLAN_H

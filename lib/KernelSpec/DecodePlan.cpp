//===- DecodePlan.cpp - What the decode kernel takes, and how -------------===//

#include "moefuse/Runtime/DecodePlan.h"

#include "Limits.h"

#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::limits;

/// A warp searches the groups in two steps.
static constexpr int64_t kMaxDecodeGroups = 32 * 32;
static constexpr int64_t kTileRows = 32, kTileFeatures = 2 * kBoxExtent;
static constexpr int64_t kRowBytes = kBoxExtent * 2;
static constexpr int64_t kBarrierBytes = 512;
/// Blocks of two launches share an SM, and each costs 1 KiB more than it asks.
static constexpr int64_t kSharedMemory = (kHopperSharedMemory - 1024) / 2;

bool moefuse::canDecode(const KernelSpec &spec) {
  if (spec.kind != KernelKind::Linear || spec.backend != GemmBackend::Hopper ||
      spec.hasGaps || spec.groups > kMaxDecodeGroups)
    return false;
  // Derivatives read matrices and sum rows. Inference does neither.
  return std::none_of(spec.inputs.begin() + spec.products.size(),
                      spec.inputs.end(), isFullWidth) &&
         std::all_of(spec.results.begin(), spec.results.end(), isFullWidth);
}

bool moefuse::isWorthDecoding(const KernelSpec &spec, int64_t rows) {
  constexpr int64_t kMaxMeanRows = 24;
  return rows <= spec.groups * kMaxMeanRows;
}

DecodePlan::DecodePlan(const KernelSpec &spec) {
  planes = spec.inputs[0].role == PortRole::Pair ? 2 : spec.products.size();
  tiling = {kTileRows, kTileFeatures};
  const int64_t tileColumns = tiling.columns / planes;
  // A cluster's tiles cover a whole block of a quantized result.
  for (const Port &port : spec.results)
    if (port.format && port.scaling == Scaling::Computed)
      tiling.cluster = kBoxCodes / tileColumns;
  columnTiles =
      divideCeil(spec.width, tileColumns * tiling.cluster) * tiling.cluster;

  const int64_t scaleBytes =
      spec.formats.empty() ? 0 : getByteWidth(DataType::F32);
  const int64_t stageBytes =
      (tiling.rows + tiling.columns) * (kRowBytes + scaleBytes);
  const int64_t fixedBytes =
      tiling.rows * (tiling.columns + 8) * getByteWidth(spec.type) +
      kBarrierBytes;
  stages = (kSharedMemory - fixedBytes) / stageBytes;
  sharedBytes = stages * stageBytes + fixedBytes;
  isSecond = spec.results.empty() && spec.gathered == Gathered::None;
}

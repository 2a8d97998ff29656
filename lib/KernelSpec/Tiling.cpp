//===- Tiling.cpp - Chooses a GEMM's tiling and sizes its buffers ---------===//

#include "Limits.h"

#include "moefuse/Runtime/ABI.h"
#include "moefuse/Runtime/CuDNN.h"
#include "moefuse/Runtime/QuantizePlan.h"
#include "moefuse/Runtime/RoutePlan.h"
#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>

using namespace moefuse;
using std::to_string;

/// A row of a box, in bytes.
static constexpr int64_t kRowBytes = kBoxExtent * 2;
/// A 16-row output buffer for each of 8 warps.
static constexpr int64_t kWriterBytes = 16 * 8 * kRowBytes;
static constexpr int64_t kBarrierBytes = 448;
static constexpr int64_t kMinStages = 3, kMaxStages = 8;
static constexpr int64_t kMaxPingPongDepth = 1024, kMaxShortDepth = 512;
/// Of a warpgroup, which shares the registers with the unpackers.
static constexpr int64_t kMaxPackedSums = 64 * 256;

int64_t moefuse::countSlots(const std::vector<Port> &ports) {
  int64_t slots = 0;
  for (const Port &port : ports)
    slots += port.role == PortRole::Pair ? 2 : 1;
  return slots;
}

std::array<ScaledOperand, 2>
moefuse::getScaledOperands(const KernelSpec &spec) {
  auto contractColumns = [](const Format &format) -> ScaledOperand {
    return {format.element, format.blockRows, format.blockColumns};
  };
  auto contractRows = [](const Format &format) -> ScaledOperand {
    return {format.element, format.blockColumns, format.blockRows};
  };
  if (spec.kind == KernelKind::Wgrad)
    return {contractRows(spec.formats[spec.transposed]),
            contractRows(spec.formats[!spec.transposed])};
  return {contractColumns(spec.formats[0]),
          spec.transposed ? contractRows(spec.formats[1])
                          : contractColumns(spec.formats[1])};
}

/// Whether a box of B can lie across two blocks of its free axis.
static bool needsColumnScales(const KernelSpec &spec) {
  const int64_t block = getScaledOperands(spec)[1].freeBlock;
  const bool hasHalves = spec.kind == KernelKind::Linear &&
                         spec.inputs[0].role == PortRole::Pair &&
                         spec.interleave == 0;
  return block != kWholeAxis && (block % kBoxExtent != 0 ||
                                 (hasHalves && spec.width % kBoxExtent != 0));
}

TilePlan::TilePlan(const KernelSpec &spec, const Tiling &tiling,
                   int64_t sharedMemory) {
  planes = stagedInputs = rowSums = 0;
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    PortRole role = spec.inputs[i].role;
    if (role == PortRole::Each || role == PortRole::Pair)
      (i < spec.products.size() ? planes : stagedInputs) +=
          role == PortRole::Pair ? 2 : 1;
  }
  int64_t columns = spec.width;
  if (spec.kind == KernelKind::Wgrad) {
    planes = 1;
    columns = spec.transposed ? spec.width : spec.depth;
  }
  // FP8 multiplies two boxes at a time, and a box of codes holds two chunks.
  chunkStep = !spec.formats.empty() && planes == 1 ? 2 : 1;
  for (const Port &port : spec.results) {
    rowSums += port.role == PortRole::Row;
    if (port.format && !port.format->isNarrow() &&
        port.scaling != Scaling::MaximaOnly)
      chunkStep = kBoxCodes / kBoxExtent;
  }
  const int64_t unitColumns = chunkStep * planes * kBoxExtent;
  const int64_t units = divideCeil(columns * planes, unitColumns);
  columnTiles = divideCeil(units * unitColumns, tiling.columns);
  const int64_t wideUnits = divideCeil(units, columnTiles);
  wideTiles = units - (wideUnits - 1) * columnTiles;
  tileColumns = wideUnits * unitColumns;

  // A stage must also hold one chunk of the staged inputs.
  stageBytes = std::max(tiling.rows + tileColumns, tiling.rows * stagedInputs) *
               kRowBytes;
  hasColumnScales = !spec.formats.empty() && needsColumnScales(spec);
  stageScaleBytes = 0;
  if (!spec.formats.empty())
    stageScaleBytes = (tiling.rows + (hasColumnScales ? tileColumns : 4)) *
                      getByteWidth(DataType::F32);

  // Room for a whole tile costs the ring a stage. Column scales do so anyway,
  // and a short FP8 linear spends more time on storing than on loading.
  const bool isBoundByStores = spec.kind == KernelKind::Linear &&
                               !spec.formats.empty() && spec.results.empty() &&
                               spec.depth <= kMaxShortDepth;
  writerBuffers = hasColumnScales || isBoundByStores ? 4 : 2;
  const int64_t fixedBytes = writerBuffers * kWriterBytes + kBarrierBytes;
  stages = std::min(
      (sharedMemory - fixedBytes) / (stageBytes + stageScaleBytes), kMaxStages);
  sharedBytes = stages * (stageBytes + stageScaleBytes) + fixedBytes;
}

std::optional<std::string> moefuse::findTilingViolation(const KernelSpec &spec,
                                                        const Tiling &tiling,
                                                        int64_t sharedMemory) {
  std::string name = "tiling " + tiling.str();
  int64_t groupRows = tiling.pingPong ? tiling.rows : tiling.rows / 2;
  if (tiling.rows % kBoxExtent != 0 || (groupRows != 64 && groupRows != 128) ||
      tiling.columns % kBoxExtent != 0 || tiling.columns < kBoxExtent ||
      tiling.columns > 256 || groupRows * tiling.columns > 128 * 192 ||
      (tiling.cluster != 1 && tiling.cluster != 2))
    return name + " does not exist";

  if (tiling.pingPong && spec.kind == KernelKind::Wgrad)
    return name + " needs tiles of equal depth, which a wgrad lacks";

  TilePlan plan(spec, tiling, sharedMemory);
  if (tiling.columns % (plan.planes * kBoxExtent) != 0)
    return name + " cannot hold gate and up side by side";
  if (tiling.columns % (plan.chunkStep * plan.planes * kBoxExtent) != 0)
    return name + " is too narrow for whole blocks of FP8";
  if (!spec.formats.empty() && (tiling.pingPong || groupRows != kBoxExtent))
    return name +
           " is not for FP8, whose two warpgroups share a tile of 128 rows";
  if (spec.packedWeights && groupRows * tiling.columns > kMaxPackedSums)
    return name + " leaves no registers for unpacking 4-bit weights";
  // Ping-pong holds all of a tile's staged inputs beside two operand stages.
  int64_t chunks = plan.tileColumns / (plan.planes * kBoxExtent);
  int64_t stages =
      tiling.pingPong && plan.stagedInputs ? chunks + 2 : kMinStages;
  if (plan.stages < stages)
    return name + " needs " + to_string(stages) + " stages of " +
           to_string(plan.stageBytes) +
           " bytes for the operands and the epilogue's " +
           to_string(plan.stagedInputs) + " other matrices, but " +
           to_string(sharedMemory) + " bytes of shared memory hold " +
           to_string(std::max<int64_t>(plan.stages, 0));
  return std::nullopt;
}

Tiling moefuse::chooseTiling(const KernelSpec &spec, int64_t sharedMemory) {
  if (spec.backend == GemmBackend::Portable)
    return limits::choosePortableTiling(spec);
  if (spec.backend == GemmBackend::CuDNN)
    return {};

  // The widest tile moves the fewest bytes for its work, and on a card at its
  // power limit that is what counts.
  Tiling tiling{128, 256, false, 2};
  const TilePlan plan(spec, tiling, sharedMemory);

  // An epilogue that reads matrices cannot be deferred. Beside a short mainloop
  // it is worth hiding, even at the price of a narrower tile.
  const Tiling pingPong{128, 128, true, 2};
  if (plan.stagedInputs > 0 && spec.depth <= kMaxPingPongDepth &&
      !findTilingViolation(spec, pingPong, sharedMemory))
    tiling = pingPong;

  // Gathering and unpacking cost by the byte, so they get the tile's short
  // side. Of the two, gathering costs more.
  const Tiling tall{256, 128, false, 2};
  if (isBGathered(spec) ||
      (spec.packedWeights && spec.gathered == Gathered::None &&
       !findTilingViolation(spec, tall, sharedMemory)))
    tiling = tall;

  // A group's odd tile pairs with the one beside it, so there must be one.
  if (TilePlan(spec, tiling, sharedMemory).columnTiles == 1)
    tiling.cluster = 1;
  return tiling;
}

KernelSpec::Scratch KernelSpec::getScratch() const {
  if (kind == KernelKind::Quantize)
    return QuantizePlan(*this).getScratch();
  if (kind == KernelKind::Route)
    return {RoutePlan(*this).scratchBytes, 0};
  if (!isGemm())
    return {};
  if (backend == GemmBackend::Portable)
    return limits::getPortableScratch(*this);
  if (backend == GemmBackend::CuDNN)
    return cudnn::ScratchPlan(*this).getTotal();
  // The tile counter, then each column tile's share of each row sum.
  TilePlan plan(*this,
                tiling.rows ? tiling : chooseTiling(*this, kHopperSharedMemory),
                kHopperSharedMemory);
  return {MOEFUSE_RT_WORKSPACE_ALIGNMENT,
          plan.rowSums * plan.columnTiles * getByteWidth(DataType::F32)};
}

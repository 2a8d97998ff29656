//===- PortablePlan.cpp - How a portable GEMM divides its work ------------===//

#include "moefuse/Runtime/PortablePlan.h"

#include "Limits.h"

#include "moefuse/Runtime/ABI.h"
#include "moefuse/Runtime/Architecture.h"
#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::limits;
using std::to_string;

static constexpr int64_t kTileRows = 128, kTallRows = 160, kWarpSize = 32;
/// With 255 registers each, this many threads fill an SM.
static constexpr int64_t kResidentThreads = 256;
/// An SM has this much more than one block may use, and takes it from each.
static constexpr int64_t kReservedBytes = 1024;
/// Each warp's way out of its registers, and the next tile's number.
static constexpr int64_t kPatchBytes = 2560, kNumberBytes = 16;
static constexpr int64_t kShallowBytes = 64, kDeepBytes = 128;
static constexpr int64_t kMinStages = 3, kMaxStages = 4;

/// Whether neither operand's scales change within `depth` aligned codes.
static bool hasSteadyScales(const KernelSpec &spec, int64_t depth) {
  const auto [a, b] = getScaledOperands(spec);
  return (a.depthBlock < 0 || a.depthBlock % depth == 0) &&
         (b.depthBlock < 0 || b.depthBlock % depth == 0);
}

static Arithmetic getArithmetic(const KernelSpec &spec) {
  if (spec.formats.empty())
    return spec.type == DataType::F32 ? Arithmetic::Floats : Arithmetic::Halves;
  const bool isContiguous = spec.kind == KernelKind::Wgrad ||
                            spec.formats[0].layout == Layout::RowMajor;
  return isContiguous && hasSteadyScales(spec, kShallowBytes)
             ? Arithmetic::Codes
             : Arithmetic::Floats;
}

/// The others hold partial sums beside their totals.
static int64_t getWarpColumns(const KernelSpec &spec) {
  return getArithmetic(spec) == Arithmetic::Halves ? 64 : 32;
}

PortablePlan::PortablePlan(const KernelSpec &spec, const Tiling &tiling,
                           int64_t sharedMemory)
    : arithmetic(getArithmetic(spec)), warpColumns(getWarpColumns(spec)) {
  const bool isWgrad = spec.kind == KernelKind::Wgrad;
  planes = !isWgrad && (spec.products.size() == 2 ||
                        spec.inputs[0].role == PortRole::Pair)
               ? 2
               : 1;
  const int64_t columns = isWgrad && !spec.transposed ? spec.depth : spec.width;
  columnTiles = divideCeil(columns * planes, tiling.columns);
  rowShares = divideCeil(columns * planes, warpColumns);
  rowSums = std::count_if(
      spec.results.begin(), spec.results.end(),
      [](const Port &port) { return port.role == PortRole::Row; });

  const int64_t warps = 2 * tiling.columns / warpColumns;
  threads = warps * kWarpSize;
  residentBlocks = kResidentThreads / threads;
  const int64_t budget = (sharedMemory + kReservedBytes) / residentBlocks -
                         kReservedBytes - kNumberBytes;

  const bool hasScales = arithmetic == Arithmetic::Codes;
  auto getStageBytes = [&](int64_t depth) {
    return (tiling.rows + tiling.columns) *
           (depth + (hasScales ? getByteWidth(DataType::F32) : 0));
  };
  const bool isDeep = kMinStages * getStageBytes(kDeepBytes) <= budget &&
                      (!hasScales || hasSteadyScales(spec, kDeepBytes));
  depthBytes = isDeep ? kDeepBytes : kShallowBytes;
  stageBytes = getStageBytes(depthBytes);
  // The patches take the last stage's place.
  const int64_t lastBytes = std::max(stageBytes, warps * kPatchBytes);
  stages =
      std::clamp((budget - lastBytes) / stageBytes + 1, kMinStages, kMaxStages);
  sharedBytes = (stages - 1) * stageBytes + lastBytes + kNumberBytes;
}

PortablePlan::PortablePlan(const KernelSpec &spec)
    : PortablePlan(spec, spec.tiling,
                   findArchitecture(spec.arch)->sharedMemory) {}

/// The first lets two blocks share any SM, so that one's epilogue hides behind
/// the other's mainloop.
static std::vector<Tiling> listTilings(const KernelSpec &spec) {
  const int64_t columns = 2 * getWarpColumns(spec);
  std::vector<Tiling> tilings = {{kTileRows, columns, false, 1},
                                 {kTileRows, 2 * columns, false, 1}};
  if (spec.kind == KernelKind::Linear &&
      getArithmetic(spec) == Arithmetic::Halves)
    tilings.push_back({kTallRows, columns, false, 1});
  return tilings;
}

Tiling limits::choosePortableTiling(const KernelSpec &spec) {
  return listTilings(spec).front();
}

Violation limits::checkPortableTiling(const KernelSpec &spec,
                                      int64_t sharedMemory) {
  const Tiling tiling =
      spec.tiling.rows ? spec.tiling : choosePortableTiling(spec);
  const std::string name = tiling.str();
  std::string names;
  bool exists = false;
  for (const Tiling &known : listTilings(spec)) {
    names += (names.empty() ? "" : ", ") + known.str();
    exists |= known.str() == name;
  }
  if (!exists)
    return "this portable kernel has the tilings " + names + ", got " + name;
  const int64_t bytes = PortablePlan(spec, tiling, sharedMemory).sharedBytes;
  if (bytes > sharedMemory)
    return "tiling " + name + " needs " + to_string(bytes) +
           " bytes of shared memory, but there are " + to_string(sharedMemory);
  return std::nullopt;
}

KernelSpec::Scratch limits::getPortableScratch(const KernelSpec &spec) {
  // The tile counter, then the shares of the row sums, which no tiling changes.
  const PortablePlan plan(spec, choosePortableTiling(spec), 0);
  return {MOEFUSE_RT_WORKSPACE_ALIGNMENT,
          plan.rowSums * plan.rowShares * getByteWidth(DataType::F32)};
}

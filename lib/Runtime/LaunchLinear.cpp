//===- LaunchLinear.cpp - Launches a grouped linear -----------------------===//

#include "Launch.h"

#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::rt;

namespace {
/// A linear's operands, by plane and by slot as the kernel wants them.
struct LinearOperands {
  explicit LinearOperands(Launch &launch);

  const device::Span *spans;
  Tensor input, weights[2], bias[2], biasScale[2];
  Tensor slots[kMaxEpilogueSlots];
  /// How TMA reaches each slot, if it does.
  std::optional<Access> accesses[kMaxEpilogueSlots];
  ExpertOffsets offsets;
  int planeCount = 0, slotCount = 0;

private:
  void takeProduct(Launch &launch, const Product &product, Port port);
  void takePort(Launch &launch, const char *name, Port port, Access access);
};
} // namespace

LinearOperands::LinearOperands(Launch &launch)
    : spans(launch.operands.takeGroups()) {
  const KernelSpec &spec = launch.spec;
  launch.operands.requireAlignment();
  input =
      launch.operands.take("the input", spec.type, {launch.rows, spec.depth});
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    if (i < spec.products.size())
      takeProduct(launch, spec.products[i], spec.inputs[i]);
    else
      takePort(launch, "an activation input", spec.inputs[i], Access::Load);
  }
  for (Port port : spec.results)
    takePort(launch, "a result", port, Access::Store);
}

void LinearOperands::takePort(Launch &launch, const char *name, Port port,
                              Access access) {
  const Tensor *end = launch.operands.takePort(name, port, slots + slotCount);
  for (; slots + slotCount != end; ++slotCount)
    if (port.role == PortRole::Each || port.role == PortRole::Pair)
      accesses[slotCount] = access;
}

void LinearOperands::takeProduct(Launch &launch, const Product &product,
                                 Port port) {
  const KernelSpec &spec = launch.spec;
  OperandReader &operands = launch.operands;
  const bool isPair = port.role == PortRole::Pair;
  const int64_t features = spec.width * (isPair ? 2 : 1);
  const int plane = planeCount;
  planeCount += isPair ? 2 : 1;

  weights[plane] = operands.takeWeight("the weight", spec.type, features);
  appendOffsets(weights[plane], spec.groups, offsets);
  if (product.hasBias)
    bias[plane] = operands.take("the bias", spec.type, {spec.groups, features});
  if (product.biasScale)
    biasScale[plane] =
        operands.take("the bias scale", *product.biasScale, {launch.rows});
  if (product.isKept)
    takePort(launch, "the result", port, Access::Store);
  slotCount = planeCount;
  if (!isPair || operands.getStatus())
    return;

  biasScale[1] = biasScale[0];
  operands.splitPair(Tensor(bias[0]), spec.type, bias);
  weights[1] = weights[0];
  if (spec.transposed)
    operands.splitPair(Tensor(weights[0]), spec.type, weights);
  else if (spec.interleave == 0)
    weights[1].data += spec.width * weights[0].rowStride;
}

Status rt::launchLinear(Launch &launch) {
  const KernelSpec &spec = launch.spec;
  LinearOperands operands(launch);
  MOEFUSE_TRY(launch.operands.getStatus());
  if (launch.rows == 0)
    return MOEFUSE_RT_OK;

  device::LinearParams<kMaxEpilogueSlots> params = {};
  params.spans = operands.spans;
  params.scratch = launch.scratch;
  params.rows = launch.rows;
  params.width = static_cast<int>(spec.width);
  MOEFUSE_TRY(encodeRaggedMap(operands.input, Access::Load, params.input));
  const bool isInterleaved =
      spec.inputs[0].role == PortRole::Pair && spec.interleave != 0;
  const int64_t weightRows =
      spec.transposed ? spec.depth : spec.width * (isInterleaved ? 2 : 1);
  for (int i = 0; i < operands.planeCount; ++i) {
    MOEFUSE_TRY(encodeStackMap(operands.weights[i], spec.type, weightRows,
                               spec.groups, Access::Load, params.weights[i]));
    params.bias[i] = operands.bias[i].getView();
    params.biasScale[i] = operands.biasScale[i].getView();
  }
  for (int i = 0; i < operands.slotCount; ++i) {
    params.slots[i].view = operands.slots[i].getView();
    if (std::optional<Access> access = operands.accesses[i])
      MOEFUSE_TRY(
          encodeRaggedMap(operands.slots[i], *access, params.slots[i].map));
  }

  // Each group adds at most one partial tile.
  const int64_t maxTiles =
      (launch.rows / spec.tiling.rows +
       std::min<int64_t>(spec.groups, launch.rows)) *
      TilePlan(spec, spec.tiling, kHopperSharedMemory).columnTiles;
  MOEFUSE_TRY(launch.enqueueGemm(maxTiles, &params, operands.offsets));
  if (!launch.kernel.has(Phase::Finish))
    return MOEFUSE_RT_OK;
  return launch.enqueue(
      Phase::Finish, divideCeil(launch.rows, device::kBlockThreads), &params);
}

//===- LaunchActivation.cpp - Launches the standalone kernels -------------===//

#include "Launch.h"

#include "moefuse/Runtime/QuantizePlan.h"
#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::rt;

static_assert(device::kMaxResultSlots == 2 * kMaxPorts);

Status rt::launchActivation(Launch &launch) {
  constexpr int kMaxSlots = 4 * kMaxPorts;
  const KernelSpec &spec = launch.spec;
  device::MaskedParams<kMaxSlots> masked = {};
  device::ActivationParams<kMaxSlots> &params = masked.activation;
  params.rows = launch.rows;
  params.isAligned = true;
  if (takesGroups(spec))
    params.spans = launch.operands.takeGroups();
  if (spec.mask)
    masked.ids =
        launch.operands.take("the ids", spec.mask->idType, {launch.rows}).data;

  auto bind = [&](const char *name, const Port &port, device::View *view) {
    Tensor slots[2];
    Tensor *end = launch.operands.takePort(name, port, slots);
    for (Tensor *slot = slots; slot != end; ++slot) {
      *view++ = slot->getView();
      if (port.role != PortRole::Row && port.role != PortRole::Group)
        params.isAligned &= slot->isAligned();
    }
    return view;
  };
  device::View *view = params.slots;
  for (const Port &port : spec.inputs)
    view = bind("an input", port, view);
  const device::View *results = view;
  for (const Port &port : spec.results) {
    const device::View *result = view;
    device::View *destination = masked.destinations + (result - results);
    if (spec.mask)
      bind("a destination", port, destination);
    view = bind("a result", port, view);
    if (destination->data == result->data &&
        destination->stride == result->stride)
      *destination = {};
  }
  MOEFUSE_TRY(launch.operands.getStatus());

  int64_t blocks =
      divideCeil(launch.rows, device::kBlockThreads / getRowThreads(spec));
  if (spec.kind == KernelKind::GroupSum)
    blocks = spec.groups * divideCeil(spec.width, device::kGroupSumColumns);
  else if (spec.hasGaps)
    blocks = std::min<int64_t>(blocks, device::kMaxDealtBlocks);
  if (blocks == 0)
    return MOEFUSE_RT_OK;
  if (spec.mask)
    return launch.enqueue(Phase::Main, blocks, &masked);
  return launch.enqueue(Phase::Main, blocks, &params);
}

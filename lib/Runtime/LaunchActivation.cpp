//===- LaunchActivation.cpp - Launches the standalone kernels -------------===//

#include "Launch.h"

#include "moefuse/Runtime/TilePlan.h"

using namespace moefuse;
using namespace moefuse::rt;

Status rt::launchActivation(Launch &launch) {
  constexpr int kMaxSlots = 4 * kMaxPorts;
  const KernelSpec &spec = launch.spec;
  device::ActivationParams<kMaxSlots> params = {};
  params.rows = launch.rows;
  params.isAligned = true;
  if (spec.groups > 0)
    params.spans = launch.operands.takeGroups();

  device::View *view = params.slots;
  auto bind = [&](const char *name, Port port) {
    Tensor slots[2];
    Tensor *end = launch.operands.takePort(name, port, slots);
    for (Tensor *slot = slots; slot != end; ++slot) {
      *view++ = slot->getView();
      if (port.role != PortRole::Row && port.role != PortRole::Group)
        params.isAligned &= slot->isAligned();
    }
  };
  for (Port port : spec.inputs)
    bind("an input", port);
  for (Port port : spec.results)
    bind("a result", port);
  MOEFUSE_TRY(launch.operands.getStatus());

  const int64_t blocks =
      spec.kind == KernelKind::GroupSum
          ? spec.groups * divideCeil(spec.width, device::kGroupSumColumns)
          : divideCeil(launch.rows,
                       device::kBlockThreads / getRowThreads(spec));
  if (blocks == 0)
    return MOEFUSE_RT_OK;
  return launch.enqueue(Phase::Main, blocks, &params);
}

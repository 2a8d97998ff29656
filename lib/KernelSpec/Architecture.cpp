//===- Architecture.cpp - The GPUs that kernels compile for ---------------===//

#include "moefuse/Runtime/Architecture.h"

#include "moefuse/Runtime/TilePlan.h"

#include <vector>

using namespace moefuse;
using Code = Architecture::Code;

/// PTX first, then the cubins from the oldest on.
static const std::vector<Architecture> &getArchitectures() {
  constexpr int64_t kKiB = 1024;
  constexpr int64_t kSmall = 99 * kKiB, kMedium = 163 * kKiB;
  constexpr int64_t kLarge = kHopperSharedMemory;
  // Never destroyed, since other threads may still launch during exit.
  static const auto &table = *new std::vector<Architecture>{
      {"compute_80", 80, kSmall, Code::PTX},
      {"sm_80", 80, kMedium},
      {"sm_86", 86, kSmall},
      {"sm_87", 87, kMedium, Code::SpecificCubin},
      {"sm_89", 89, kSmall},
      {"sm_90", 90, kLarge},
      {"sm_90a", 90, kLarge, Code::SpecificCubin},
      {"sm_100", 100, kLarge},
      {"sm_103", 103, kLarge},
      {"sm_110", 110, kLarge, Code::SpecificCubin},
      {"sm_120", 120, kSmall},
      {"sm_121", 121, kSmall}};
  return table;
}

std::string moefuse::listArchitectures() {
  std::string names;
  for (const Architecture &architecture : getArchitectures())
    names += (names.empty() ? "" : ", ") + std::string(architecture.name);
  return names;
}

const Architecture *moefuse::findArchitecture(std::string_view name) {
  for (const Architecture &architecture : getArchitectures())
    if (architecture.name == name)
      return &architecture;
  return nullptr;
}

const Architecture *moefuse::findDeviceArchitecture(int capability) {
  const Architecture *best = nullptr;
  for (const Architecture &architecture : getArchitectures())
    if (architecture.code == Code::PTX ? architecture.capability <= capability
                                       : architecture.capability == capability)
      best = &architecture;
  return best;
}

bool Architecture::runsOn(int deviceCapability) const {
  const Architecture *device = findDeviceArchitecture(deviceCapability);
  if (!device || deviceCapability < capability ||
      device->sharedMemory < sharedMemory)
    return false;
  if (code == Code::PTX || deviceCapability == capability)
    return true;
  return code == Code::Cubin && device->code == Code::Cubin &&
         deviceCapability / 10 == capability / 10;
}

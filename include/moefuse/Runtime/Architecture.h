//===- Architecture.h - The GPUs that kernels compile for -------*- C++ -*-===//
//
// The one table of architectures, for the compiler's targets and the runtime.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_RUNTIME_ARCHITECTURE_H
#define MOEFUSE_RUNTIME_ARCHITECTURE_H

#include <cstdint>
#include <string>
#include <string_view>

namespace moefuse {

struct Architecture {
  /// What NVRTC makes of a kernel, which decides the devices that can run it.
  enum class Code : uint8_t {
    /// For this compute capability, and later ones of its major version.
    Cubin,
    /// For this compute capability alone.
    SpecificCubin,
    /// The driver compiles it for this compute capability or any later one.
    PTX
  };

  /// As NVRTC spells it.
  std::string_view name;
  /// 86 for compute capability 8.6.
  int capability;
  /// The bytes that one thread block may use. For PTX, on any device.
  int64_t sharedMemory;
  Code code = Code::Cubin;

  /// Whether it has TMA and wgmma, and so the Hopper kernels.
  bool hasWGMMA() const { return name == "sm_90a"; }
  /// Whether a kernel may start before its predecessor ends.
  bool hasDependentLaunch() const { return capability >= 90; }

  /// Whether a device of that compute capability can run its kernels.
  bool runsOn(int deviceCapability) const;
};

/// All names, separated by commas.
std::string listArchitectures();

/// Null if there is none of that name.
const Architecture *findArchitecture(std::string_view name);

/// The best for a device, or null if the device is older than 8.0.
const Architecture *findDeviceArchitecture(int capability);

} // namespace moefuse

#endif // MOEFUSE_RUNTIME_ARCHITECTURE_H

//===- Host.h - The runtime's services for moefuse's own tools --*- C++ -*-===//
//
// Private to the project; the stable interface is ABI.h. Functions that return
// int32_t return a MOEFUSE_RT_* status and set moefuse_rt_last_error.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_RUNTIME_HOST_H
#define MOEFUSE_RUNTIME_HOST_H

#include "moefuse/Runtime/ABI.h"

#include <functional>
#include <string>
#include <vector>

namespace moefuse::rt {

/// A kernel to compile, and what became of it.
struct KernelBuild {
  std::string spec, region;

  /// The CUDA that NVRTC was given, and its report of registers and spills.
  /// If the spec may decode, those of the decode kernel follow.
  std::string source = {}, log = {};
  bool wasCached = false;
};

/// Compiles kernels, in parallel, into the memory and disk caches. Needs NVRTC
/// but no GPU.
MOEFUSE_EXPORT int32_t buildKernels(std::vector<KernelBuild> &kernels);

/// Adds a directory in which to look for NVRTC and cuDNN, such as PyTorch's.
MOEFUSE_EXPORT void addLibraryDirectory(const std::string &directory);

struct DeviceInfo {
  std::string name;
  /// A target's name, such as "sm_90a".
  std::string arch;
};

/// Makes a device's primary context current on this thread. `info` may be null.
MOEFUSE_EXPORT int32_t useDevice(int ordinal, DeviceInfo *info);

/// Finds the features of CuDNN.h that the cuDNN in use has on the current
/// device, by asking it for a plan of each kind. The first call for a device is
/// slow. Fails if cuDNN is missing or too old, or cannot run even a plain
/// linear.
MOEFUSE_EXPORT int32_t detectCuDNNFeatures(std::vector<std::string> &features);

/// That of the cuDNN in use, which it loads, as in "9.19.0".
MOEFUSE_EXPORT int32_t getCuDNNVersion(std::string &version);

MOEFUSE_EXPORT int32_t allocateOnDevice(size_t bytes, void **address);
MOEFUSE_EXPORT void freeOnDevice(void *address);

/// Copies in either direction, after all work on the default stream.
MOEFUSE_EXPORT int32_t copyMemory(void *to, const void *from, size_t bytes);

/// Measures what `enqueue` puts on the default stream, and waits for it.
MOEFUSE_EXPORT int32_t timeOnDevice(const std::function<int32_t()> &enqueue,
                                    double &milliseconds);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_HOST_H

//===- Object.h - The runtime's services for moe-compile --------*- C++ -*-===//
//
// Private to the project, like Host.h.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_RUNTIME_OBJECT_H
#define MOEFUSE_RUNTIME_OBJECT_H

#include "moefuse/Runtime/Contract.h"
#include "moefuse/Runtime/Host.h"

namespace moefuse::rt {

/// Compiles the kernels, and writes the manifest of a moefuse_rt_object. Needs
/// NVRTC if there are any. `release` is moefuse's version, for messages.
MOEFUSE_EXPORT int32_t buildManifest(std::string release,
                                     std::vector<Contract> functions,
                                     std::vector<KernelBuild> kernels,
                                     std::string &manifest);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_OBJECT_H

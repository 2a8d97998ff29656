//===- Cubins.h - From a printed spec to machine code -----------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_CUBINS_H
#define MOEFUSE_RUNTIME_CUBINS_H

#include "NVRTC.h"

#include "moefuse/Runtime/KernelSpec.h"

namespace moefuse::rt {

/// Parses a spec, checks it against the kernels' limits and settles its tiling.
Status readSpec(const std::string &text, KernelSpec &spec);

/// The kernels that a launch of `spec` may run: the usual one, and then perhaps
/// the decode kernel.
std::vector<KernelSpec> getVariants(const KernelSpec &spec);

/// Finds the cubin in memory or on disk, or else compiles it. It lives as long
/// as the process.
Status getCubin(const std::string &source, const std::string &arch,
                const Cubin *&cubin, bool &wasCached);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_CUBINS_H

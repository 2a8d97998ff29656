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

/// Finds a variant's cubin in memory or on disk, or else compiles it. It lives
/// as long as the process.
Status getCubin(const KernelSpec &variant, const std::string &region,
                const Cubin *&cubin);

/// All that a variant's machine code and the code that launches it must agree
/// on. A runtime may launch what another one compiled if, and only if, their
/// descriptions are equal. Needs no NVRTC.
std::string describeInterface(const KernelSpec &variant,
                              const std::string &region);

/// Keeps machine code that was compiled ahead of time. The first for each
/// interface stays.
void addImage(std::string interface, std::string image);

/// The machine code that was added for a variant, or else its cubin's.
Status getImage(const KernelSpec &variant, const std::string &region,
                const std::string *&image);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_CUBINS_H

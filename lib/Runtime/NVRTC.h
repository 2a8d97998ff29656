//===- NVRTC.h - The CUDA compiler, loaded on first use ---------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_NVRTC_H
#define MOEFUSE_RUNTIME_NVRTC_H

#include "Status.h"

namespace moefuse::rt {

struct Cubin {
  /// Machine code, or PTX with its terminating null.
  std::string image;
  /// The compiler's report of registers and spills.
  std::string log;
};

/// What `compileCubin` gives the compiler besides the source: its flags and the
/// embedded headers. Needs no NVRTC.
std::string describeInputs(const std::string &arch);

/// Everything but the source that decides what `compileCubin` yields: those
/// inputs and the compiler's version.
Status describeCompiler(const std::string &arch, std::string &description);

/// Compiles CUDA that may include the headers of lib/Kernels, for a known
/// architecture.
Status compileCubin(const std::string &source, const std::string &arch,
                    Cubin &cubin);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_NVRTC_H

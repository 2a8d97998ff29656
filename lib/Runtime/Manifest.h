//===- Manifest.h - What an object tells the runtime ------------*- C++ -*-===//
//
// The printed form is part of the ABI: a change needs a new
// MOEFUSE_RT_ABI_VERSION, and the earlier forms must still be read.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_RUNTIME_MANIFEST_H
#define MOEFUSE_RUNTIME_MANIFEST_H

#include "moefuse/Runtime/Contract.h"
#include "moefuse/Runtime/KernelSpec.h"

#include <string_view>

namespace moefuse::rt {

struct EmbeddedKernel {
  struct Variant {
    /// From `describeInterface`, in the runtime that compiled the image.
    std::string interface;
    std::string image;
  };

  std::string spec, region;
  /// What the object's host code sets aside for a launch.
  KernelSpec::Scratch scratch;
  /// In the order of `getVariants`.
  std::vector<Variant> variants;
};

struct Manifest {
  /// That of the moefuse that made the object.
  std::string release;
  std::vector<Contract> functions;
  std::vector<EmbeddedKernel> kernels;

  /// Prints the fields in order. A number is decimal and ends with a space, and
  /// an absent one is -1. A string or a list is its length and its elements.
  std::string str() const;
  static std::optional<Manifest> parse(std::string_view text);
};

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_MANIFEST_H

//===- RoutePlan.h - How a Route kernel divides its work --------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_ROUTEPLAN_H
#define MOEFUSE_RUNTIME_ROUTEPLAN_H

#include "moefuse/Runtime/KernelSpec.h"

#include <algorithm>

namespace moefuse {

/// What the limits, the launch and the kernel all derive from the spec.
struct RoutePlan {
  explicit RoutePlan(const KernelSpec &spec)
      : bins((spec.groups + 2 + 3) / 4 * 4),
        maxChunks(std::clamp<int64_t>((1 << 17) / spec.groups, 16, 128)),
        scratchBytes(maxChunks * bins * getByteWidth(DataType::I32)) {}

  /// One for each expert, for elsewhere and for bad ids, in whole 16 bytes.
  int64_t bins;
  /// The slots are cut into this many chunks at most, one for each thread
  /// block. Every block reads every chunk's counts, so more experts mean fewer.
  int64_t maxChunks;
  /// Each chunk's count for each bin.
  int64_t scratchBytes;
};

} // namespace moefuse

#endif // MOEFUSE_RUNTIME_ROUTEPLAN_H

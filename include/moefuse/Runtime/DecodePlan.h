//===- DecodePlan.h - The sizes of the decode kernel ------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_DECODEPLAN_H
#define MOEFUSE_RUNTIME_DECODEPLAN_H

#include "moefuse/Runtime/KernelSpec.h"

namespace moefuse {

/// What the launch and the kernel derive from a spec that `canDecode`.
struct DecodePlan {
  explicit DecodePlan(const KernelSpec &spec);

  /// A tile's rows, and the weight's features that it multiplies them by.
  Tiling tiling;
  /// As in TilePlan.
  int64_t planes, columnTiles;
  int64_t stages, sharedBytes;
  /// Whether it looks like a layer's second linear. That one starts once the
  /// groups are complete, so it prefetches weights while the first finishes.
  bool isSecond;
};

/// Whether the decode kernel is expected to be the faster one on `rows` rows.
bool isWorthDecoding(const KernelSpec &spec, int64_t rows);

} // namespace moefuse

#endif // MOEFUSE_RUNTIME_DECODEPLAN_H

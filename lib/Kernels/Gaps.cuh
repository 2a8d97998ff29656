//===- Gaps.cuh - Finds the live rows of masked groups ----------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_GAPS_CUH
#define MOEFUSE_KERNELS_GAPS_CUH

#include "Support.cuh"

namespace moefuse::device {

/// Whether a row lies between two masked groups, where nothing may be written.
template <typename Spec>
__forceinline__ bool isInGap(const Span *spans, int rows, int row) {
  if constexpr (Spec::kHasGaps) {
    const Span span = spans[u32(row) / (u32(rows) / Spec::kGroups)];
    return row >= span.start + span.length;
  }
  return false;
}

/// The `index`th strip of rows in a group, and one of the tiles across it.
struct Strip {
  int group;
  Span span;
  int index, across;
};

/// Cuts each group into strips of `Height` rows and `Across` tiles, and deals
/// the tiles to the thread blocks in turn, so that the gaps cost nothing. All
/// threads of a block call `visit(strip)` together.
template <int Groups, int Height, int Across, typename Visit>
__forceinline__ void forEachStrip(const Span *spans, Visit visit) {
  u32 number = blockIdx.x, earlier = 0;
  // Each lane looks at one group.
#pragma unroll 1
  for (int first = 0; first < Groups;) {
    const int group = first + getLane();
    const int length = group < Groups ? spans[group].length : 0;
    const u32 end = earlier + sumThroughLane(divideCeil(length, Height));
    const u32 strip = number / Across;
    const int owner = __popc(__ballot_sync(kAllLanes, end <= strip));
    const u32 before = __shfl_sync(kAllLanes, end, max(owner - 1, 0));
    earlier = owner > 0 ? before : earlier;
    first += owner;
    if (owner == kWarpSize)
      continue;
    visit(
        Strip{first, spans[first], int(strip - earlier), int(number % Across)});
    number += gridDim.x;
  }
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_GAPS_CUH

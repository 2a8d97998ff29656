//===- Schedule.cuh - A decode block's share of the tiles -------*- C++ -*-===//
//
// A tile costs its weights, whatever its rows, so all tiles are equal and need
// no dealer. Each warp works out its block's share from the spans alone.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_DECODE_SCHEDULE_CUH
#define MOEFUSE_KERNELS_DECODE_SCHEDULE_CUH

#include "Decode/Block.cuh"

namespace moefuse::device::decode {

/// A group's rows take one or more *passes* over its weight. If `IsEarly`, the
/// spans may hold anything and change meanwhile. Tiles then mean nothing, but
/// their groups exist.
template <typename Spec, bool IsEarly = false>
class Schedule {
  using B = Block<Spec>;
  static constexpr int kLaneGroups = divideCeil(Spec::kGroups, kWarpSize);
  static_assert(kLaneGroups <= kWarpSize);
  static constexpr u32 kTileColumns = B::kChunks * kBox;
  /// A cluster's blocks take tiles side by side, even if one lies outside.
  static constexpr u32 kColumnTiles =
      divideCeil(Spec::kWidth, Spec::kCluster *kTileColumns) * Spec::kCluster;

public:
  __forceinline__ explicit Schedule(const Span *spans) : spans(spans) {
#pragma unroll
    for (int i = 0; i < kLaneGroups; ++i)
      lanePasses += countPasses(read(getLane() * kLaneGroups + i));
    tiles = __reduce_add_sync(kAllLanes, lanePasses) * kColumnTiles;
    passesThroughLane = sumThroughLane(lanePasses);

    // Far fewer SMs than all can saturate memory. So leave some idle, rather
    // than end with a round in which only a few have a tile.
    const u32 rounds = max((tiles + gridDim.x - 1) / gridDim.x, 1);
    stride = (tiles + rounds - 1) / rounds;
    stride += stride % Spec::kCluster;
    next = blockIdx.x < stride ? blockIdx.x : tiles;
  }

  __forceinline__ bool isDone() const { return next >= tiles; }

  __forceinline__ Tile take() {
    u32 pass = next / kColumnTiles;
    const int column = next % kColumnTiles * kTileColumns;
    next += stride;

    // Find the lane that counted the pass, and then search its groups.
    const int firstGroup =
        kLaneGroups * findOwner(lanePasses, passesThroughLane, pass);
    const Span span =
        read(getLane() < kLaneGroups ? firstGroup + getLane() : Spec::kGroups);
    const u32 passes = countPasses(span);
    const int owner =
        kLaneGroups > 1 ? findOwner(passes, sumThroughLane(passes), pass) : 0;
    const int skipped = pass * B::kRows;
    const int length = __shfl_sync(kAllLanes, span.length, owner);
    return {min(firstGroup + owner, Spec::kGroups - 1),
            __shfl_sync(kAllLanes, span.start, owner) + skipped,
            min(length - skipped, B::kRows), column, length <= B::kRows};
  }

private:
  static __forceinline__ u32 countPasses(Span span) {
    return (u32(span.length) + B::kRows - 1) / B::kRows;
  }

  /// The lane among whose `count` items is `index`, which becomes relative to
  /// its first.
  static __forceinline__ int findOwner(u32 count, u32 through, u32 &index) {
    const int lane = __popc(__ballot_sync(kAllLanes, through <= index));
    index -= __shfl_sync(kAllLanes, through - count, lane);
    return lane;
  }

  __forceinline__ Span read(int group) const {
    if (group >= Spec::kGroups)
      return {};
    // An early read must leave nothing in L1.
    if constexpr (IsEarly)
      return {0, *static_cast<const volatile int *>(&spans[group].length)};
    else
      return spans[group];
  }

  const Span *spans;
  u32 lanePasses = 0, passesThroughLane;
  u32 tiles, stride, next;
};

} // namespace moefuse::device::decode

#endif // MOEFUSE_KERNELS_DECODE_SCHEDULE_CUH

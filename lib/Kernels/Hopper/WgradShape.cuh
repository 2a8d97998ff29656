//===- WgradShape.cuh - The tiles of a weight gradient ----------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_HOPPER_WGRADSHAPE_CUH
#define MOEFUSE_KERNELS_HOPPER_WGRADSHAPE_CUH

#include "Hopper/TileQueue.cuh"
#include "Hopper/WGMMA.cuh"

namespace moefuse::device {

/// Each group's result is [Spec::kRows, Spec::kColumns]. Its own rows are the
/// contracted axis, so the number of steps varies.
template <typename Spec>
struct WgradShape {
  using B = Block<Spec>;
  static_assert(!Spec::kPingPong, "ping-pong needs tiles of equal depth");

  static constexpr Major kMajorA = Major::MN, kMajorB = Major::MN;
  static constexpr bool kHasRaggedDepth = true, kMayOverlap = false;
  static constexpr int kStagedSteps = 0;
  static constexpr bool kCanDefer = Spec::kResultType != F32;

  static __forceinline__ int countSteps(const Tile &tile) {
    return divideCeil(tile.rows.count, B::kStageDepth);
  }

  static __forceinline__ int countRowBoxes(const Tile &tile) {
    return min(divideCeil(Spec::kRows, kBox) - tile.row * B::kRowBoxes,
               B::kRowBoxes);
  }
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_WGRADSHAPE_CUH

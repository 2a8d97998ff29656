//===- RaggedOrder.cuh - Numbers the tiles of ragged groups -----*- C++ -*-===//
//
// Groups come in order. A tall group is cut into bands of rows, and each band
// is swept column by column, so that the tiles in flight share operands in L2.
//
// One number stands for a tile for each block of a cluster. Two tiles one above
// the other share B, the larger operand. A group's leftover rows pair side by
// side instead and share A, so clusters add no padding to a group:
//
//     0 1 | 5 6        equal numbers run together
//     0 1 | 5 6
//     2 3 | 7 8
//     2 3 | 7 8
//     4 4 | 9 9
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_RAGGEDORDER_CUH
#define MOEFUSE_KERNELS_HOPPER_RAGGEDORDER_CUH

#include "Hopper/TileQueue.cuh"

namespace moefuse::device {

/// Used by a whole warp, which looks at 32 groups at a time.
template <typename Spec>
class RaggedOrder {
public:
  explicit __forceinline__ RaggedOrder(const Span *spans) : spans(spans) {}

  /// Numbers must not decrease from call to call.
  __forceinline__ bool find(u32 number, int rank, Tile &tile) {
    while (number >= windowEnd) {
      firstGroup += kWarpSize;
      if (firstGroup >= Spec::kGroups) {
        tile = Tile::none();
        return true;
      }
      int group = firstGroup + getLane();
      span = group < Spec::kGroups ? spans[group] : Span{0, 0};
      groupEnd = windowEnd + sumThroughLane(countNumbers(span.length));
      windowEnd = __shfl_sync(kAllLanes, groupEnd, kWarpSize - 1);
    }

    const int owner = __popc(__ballot_sync(kAllLanes, groupEnd <= number));
    const int start = __shfl_sync(kAllLanes, span.start, owner);
    const int length = __shfl_sync(kAllLanes, span.length, owner);
    number -= __shfl_sync(kAllLanes, groupEnd, owner) - countNumbers(length);

    // Bands are about equal, and even in height so that none splits a pair.
    const u32 rowTiles = divideCeil(length, Spec::kTileRows);
    const u32 bands = divideCeil(rowTiles, kMaxBandHeight);
    const u32 fullHeight = 2 * ((rowTiles - 1) / (2 * bands) + 1);
    const u32 top = number / (fullHeight * kStrips) * fullHeight;
    const u32 height = min(fullHeight, rowTiles - top);
    number -= top * kStrips;
    int row = top + number % height, column = number / height * Spec::kCluster;

    // A tile that is at most half full would only hold a full partner back.
    const int fullTiles = (length + Spec::kTileRows / 2 - 1) / Spec::kTileRows;
    const bool sharesB = Spec::kCluster > 1 && (row | 1) < fullTiles;
    if (sharesB) {
      column += row % 2;
      row += rank - row % 2;
      if (column >= Spec::kColumnTiles)
        return false;
    } else {
      column += rank;
    }
    tile = {{start + length, length - row * Spec::kTileRows},
            firstGroup + owner,
            column,
            sharesB};
    return true;
  }

private:
  static constexpr int kMaxBandHeight = KNOB_BAND;
  static constexpr u32 kStrips = divideCeil(Spec::kColumnTiles, Spec::kCluster);

  static __forceinline__ u32 countNumbers(int rows) {
    return divideCeil(rows, Spec::kTileRows) * kStrips;
  }

  const Span *spans;
  int firstGroup = -kWarpSize;
  /// One past the last number of the 32 groups, and of this lane's group.
  u32 windowEnd = 0, groupEnd = 0;
  Span span;
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_RAGGEDORDER_CUH

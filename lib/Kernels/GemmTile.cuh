//===- GemmTile.cuh - A GEMM's unit of work ---------------------*- C++ -*-===//
//
// Ragged groups make tiles unequal, so a fixed assignment would leave some SMs
// idle at the end. Thread blocks instead draw numbers from one counter. No
// result depends on who draws which.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_GEMMTILE_CUH
#define MOEFUSE_KERNELS_GEMMTILE_CUH

#include "Support.cuh"

namespace moefuse::device {

/// The last `count` rows before row `end`.
struct RaggedRows {
  int end, count;

  __forceinline__ int getFirst() const { return end - count; }
};

struct Tile {
  /// The group's rows. For a linear they begin with the tile's first, and reach
  /// at least to its last.
  RaggedRows rows;
  int group;
  /// The tile's place along A's rows, unless those are ragged, and B's columns.
  int row, column;
  /// Whether a cluster's two tiles have B in common. Otherwise they have A.
  bool sharesB;
  /// Whether the upper one's second half of rows is the lower one's first.
  bool overlaps = false;
  /// The columns that one warpgroup takes. This is not encoded.
  enum Part { Whole, Left, Right } part = Whole;

  static __forceinline__ Tile none() { return {{0, -1}}; }
  __forceinline__ bool exists() const { return rows.count >= 0; }

  __forceinline__ uint4 encode() const {
    return make_uint4(rows.end, rows.count, group * 4 + overlaps * 2 + sharesB,
                      row << 16 | column);
  }
  static __forceinline__ Tile decode(uint4 bits) {
    return {{int(bits.x), int(bits.y)}, int(bits.z / 4),   int(bits.w >> 16),
            int(bits.w & 0xFFFF),       (bits.z & 1) != 0, (bits.z & 2) != 0};
  }
};

/// A kernel of one thread, which runs before each GEMM.
__forceinline__ void resetTileCounter(const CounterParams &params) {
  awaitPredecessor();
  *static_cast<u32 *>(params.counter) = 0;
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_GEMMTILE_CUH

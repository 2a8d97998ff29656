//===- TileQueue.cuh - Deals tiles to clusters as they fall idle *- C++ -*-===//
//
// Ragged groups make tiles unequal, so a fixed assignment would leave some SMs
// idle at the end. Clusters instead draw numbers from one counter. No result
// depends on who draws which.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_TILEQUEUE_CUH
#define MOEFUSE_KERNELS_HOPPER_TILEQUEUE_CUH

#include "Hopper/Block.cuh"

namespace moefuse::device {

struct Tile {
  /// The group's rows; for a linear, from the tile's first row on.
  RaggedRows rows;
  int group;
  /// The tile's place along A's rows, unless those are ragged, and B's columns.
  int row, column;
  /// Whether the cluster's two tiles have B in common. Otherwise they have A.
  bool sharesB;

  static __forceinline__ Tile none() { return {{0, -1}}; }
  __forceinline__ bool exists() const { return rows.count >= 0; }

  __forceinline__ uint4 encode() const {
    return make_uint4(rows.end, rows.count, group * 2 + sharesB,
                      row << 16 | column);
  }
  static __forceinline__ Tile decode(uint4 bits) {
    return {{int(bits.x), int(bits.y)},
            int(bits.z / 2),
            int(bits.w >> 16),
            int(bits.w & 0xFFFF),
            bits.z % 2 == 1};
  }
};

/// One warp's end of its block's queue.
template <typename Spec>
class TileQueue {
  using B = Block<Spec>;

public:
  __forceinline__ Tile pop() {
    B::slotFull(position.index).wait(position.parity);
    uint4 bits = loadShared(B::getQueueSlot(position.index));
    bits = {makeUniform(bits.x), makeUniform(bits.y), makeUniform(bits.z),
            makeUniform(bits.w)};
    __syncwarp();
    if (getLane() == 0) {
      if constexpr (Spec::kCluster > 1)
        B::slotEmpty(position.index).arriveAt(0);
      else
        B::slotEmpty(position.index).arrive();
    }
    position.advance();
    return Tile::decode(bits);
  }

  /// The loader calls this once for each tile, to have the next one drawn.
  __forceinline__ void request() const {
    if (B::getRank() == 0 && electLane())
      B::tileRequest().arrive();
  }

  /// Passes over a tile that is the other warpgroup's.
  __forceinline__ void skip() { position.advance(); }

  /// Run by the dealer of the cluster's first block. `order.find(number, rank,
  /// tile)` fails for a number that stands for no work.
  template <typename Order>
  __forceinline__ void deal(Order order, u32 *counter) {
    Tile tile;
    u32 requestParity = 1;
    do {
      B::tileRequest().wait(requestParity);
      requestParity ^= 1;
      u32 number;
      do
        number = makeUniform(getLane() == 0 ? atomicAdd(counter, 1) : 0);
      while (!order.find(number, getLane() % Spec::kCluster, tile));
      push(tile);
    } while (tile.exists());
    if constexpr (Spec::kPingPong)
      push(tile);
  }

private:
  /// Lane r sends its tile to block r.
  __forceinline__ void push(const Tile &tile) {
    B::slotEmpty(position.index).wait(position.parity ^ 1);
    const Barrier full = B::slotFull(position.index);
    const u32 slot = B::getQueueSlot(position.index);
    const uint4 bits = tile.encode();
    if constexpr (Spec::kCluster > 1) {
      if (getLane() < Spec::kCluster)
        full.sendTo(getLane(), slot, bits);
    } else if (getLane() == 0) {
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(slot),
                   "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
                   : "memory");
      full.arrive();
    }
    __syncwarp();
    position.advance();
  }

  RingPosition<B::kQueueSlots> position;
};

/// A kernel of one thread, which runs before each GEMM.
__forceinline__ void resetTileCounter(const CounterParams &params) {
  awaitPredecessor();
  *static_cast<u32 *>(params.counter) = 0;
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_TILEQUEUE_CUH

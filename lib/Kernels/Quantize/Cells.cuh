//===- Cells.cuh - A thread's view of a slot's blocks -----------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_QUANTIZE_CELLS_CUH
#define MOEFUSE_KERNELS_QUANTIZE_CELLS_CUH

#include "Quantize/Tile.cuh"

namespace moefuse::device {

/// A value from each thread, for its warp or for the whole block. There is one
/// array for each size of value, whatever its type.
template <int Words, bool IsWithinWarp>
__forceinline__ void *getMailboxes() {
  __shared__ uint4 mailboxes[Words * kBlockThreads / 4];
  return mailboxes;
}

/// The cells of quantized slot `S` in which a thread has values. A cell lies
/// within one block, so it has one maximum and one scale.
template <typename Spec, int S>
struct Cells {
  using Tile = device::Tile<Spec>;
  static constexpr Slot kSlot = Spec::kSlots[S];
  static constexpr Cell kCell = Spec::kCells[S];

  /// A thread's cells: down its rows, along its steps, and within a run.
  static constexpr int kRows = divideCeil(Tile::kRows, kCell.rows);
  static constexpr int kSteps =
      kCell.columns > Tile::kStride ? 1 : Tile::kSteps;
  static constexpr int kColumns = divideCeil(Spec::kRun, kCell.columns);
  static constexpr int kCount = kRows * kSteps * kColumns;

  /// A cell's threads: across, down, and the bits in which their numbers
  /// differ.
  static constexpr int kAcross =
      least(divideCeil(kCell.columns, Spec::kRun), Spec::kAcross);
  static constexpr int kDown = divideCeil(kCell.rows, Tile::kRows);
  static constexpr int kThreadBits =
      (kAcross - 1) + (kDown - 1) * Spec::kAcross;

  /// A scale takes dozens of instructions. So where threads have several cells
  /// in common, each *owns* one; otherwise each owns them all.
  static constexpr bool kAreDealt = kCount > 1 && kCount <= kAcross *kDown;
  static constexpr int kOwned = kAreDealt ? 1 : kCount;

  /// The cell of one of the thread's values.
  static constexpr int getIndex(int r, int k, int i) {
    return (r / kCell.rows * kSteps + k % kSteps) * kColumns +
           i / kCell.columns;
  }

  /// Calls `visit(owned, entry, isLive)` for each owned cell that has part of
  /// the matrix, with its block's entry in `scales`. If `Once`, only one of a
  /// cell's owners does.
  template <bool Once, typename Visit>
  static __forceinline__ void
  forEachOwned(const Tile &tile, const ScaleView &scales, Visit visit) {
    if (kAreDealt ? getMember() >= kCount : Once && getMember() > 0)
      return;
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const u32 cell = kAreDealt ? getMember() : owned;
      // The cell's corner decides, for its owner may lie past the edge.
      const int across = Tile::getAcross() & -kAcross;
      const int k = cell / kColumns % kSteps;
      const int row = (Tile::getDown() & -kDown) * Tile::kRows +
                      cell / (kSteps * kColumns) * kCell.rows;
      const int column = tile.template locateRun<S>(k, across) +
                         cell % kColumns * kCell.columns;
      if (row < tile.rows && tile.getColumn(k, across) < Spec::kWidth) {
        int blockRow = getBlockRow(tile, row);
        bool isLive = row < tile.liveRows;
        if constexpr (kAreByToken) {
          blockRow = tile.getToken(blockRow);
          isLive &= blockRow >= 0;
        }
        visit(owned,
              locateScale(scales, tile.matrix, blockRow,
                          getBlock<kSlot.format.blockColumns>(column)),
              isLive);
      }
    }
  }

  /// Reads the scales or the maxima of the owned cells that are live.
  static __forceinline__ void load(const Tile &tile, const ScaleView &source,
                                   float *values) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned)
      values[owned] = 1;
    forEachOwned</*Once=*/false>(
        tile, source, [&](int owned, const float *entry, bool isLive) {
          if (isLive)
            values[owned] = *entry;
        });
  }

  /// Takes a value for each owned cell, and returns a function that gives any
  /// cell's, until the next call. The whole block takes part.
  template <typename T>
  static __forceinline__ auto share(const T *owned) {
    if constexpr (kAreDealt) {
      constexpr bool kIsWithinWarp = kThreadBits < kWarpSize;
      auto synchronize = [] { kIsWithinWarp ? __syncwarp() : __syncthreads(); };
      auto *mailboxes =
          static_cast<T *>(getMailboxes<sizeof(T) / 4, kIsWithinWarp>());
      synchronize();
      mailboxes[threadIdx.x] = *owned;
      synchronize();
      return [first = mailboxes + (threadIdx.x & ~kThreadBits)](int cell) {
        return first[cell % kAcross + cell / kAcross * Spec::kAcross];
      };
    } else {
      return [owned](int cell) { return owned[cell]; };
    }
  }

  /// Finds each owned cell's largest magnitude that is not NaN. `slots` begins
  /// at the slot's runs. The whole block takes part.
  static __forceinline__ void findMaxima(const typename Tile::Runs *slots,
                                         float *owned) {
    // Values stay packed for as long as possible, two to an instruction.
    constexpr int kWords = Run::kWords<kSlot.type, Spec::kRun>;
    constexpr int kKept = least(kColumns, kWords);
    Run largest[kRows][kSteps] = {};
#pragma unroll
    for (int plane = 0; plane < 1 + kCell.joinsPair; ++plane)
#pragma unroll
      for (int run = 0; run < Tile::kRows * Tile::kSteps; ++run) {
        const int r = run / Tile::kSteps, k = run % Tile::kSteps;
#pragma unroll
        for (int word = 0; word < kWords; ++word) {
          u32 &kept =
              largest[r / kCell.rows][k % kSteps].words[word * kKept / kWords];
          kept = pickLarger<kSlot.type>(kept, slots[plane][r][k].words[word]);
        }
      }

    float maxima[kCount];
#pragma unroll
    for (int cell = 0; cell < kCount; ++cell) {
      const Run &run =
          largest[cell / (kSteps * kColumns)][cell / kColumns % kSteps];
      // A word of two values is left for each cell, unless they are two cells.
      constexpr int kLeft = kSlot.type != F32 && kCell.columns > 1 ? 2 : 1;
      const int first = cell % kColumns * kLeft;
      maxima[cell] = fmaxf(fabsf(run.get<kSlot.type>(first)),
                           fabsf(run.get<kSlot.type>(first + kLeft - 1)));
    }
    reduceAcrossThreads<kThreadBits, kOwned>(
        maxima, kAreDealt ? getMember() % kCount : 0, owned,
        [](float a, float b) { return fmaxf(a, b); });
  }

private:
  /// Whether the scales are gathered with the codes.
  static constexpr bool kAreByToken =
      Spec::kTopK > 0 && S < Spec::kInputs &&kSlot.format.blockRows == 1;

  /// The thread's number among those of its cells.
  static __forceinline__ int getMember() {
    return threadIdx.x % kAcross + Tile::getDown() % kDown * kAcross;
  }

  /// `row` counts from the top of the tile.
  static __forceinline__ int getBlockRow(const Tile &tile, int row) {
    constexpr int kExtent = kSlot.format.blockRows;
    if constexpr (kExtent == kWholeGroup)
      return tile.group;
    else if constexpr (kExtent > 0 && kSlot.format.layout == Layout::TokenMajor)
      return tile.panel;
    else
      return getBlock<kExtent>(tile.top + row);
  }
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_QUANTIZE_CELLS_CUH

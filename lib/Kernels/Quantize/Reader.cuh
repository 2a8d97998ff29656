//===- Reader.cuh - Loads a thread's share of an input ----------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_QUANTIZE_READER_CUH
#define MOEFUSE_KERNELS_QUANTIZE_READER_CUH

#include "Quantize/Cells.cuh"

namespace moefuse::device {

/// Holds a thread's share of every input as it lay in memory, so that all loads
/// are under way before the first is used. What is not live reads as zero bits.
template <typename Spec>
class Reader {
  using Tile = device::Tile<Spec>;
  static constexpr int kRows = Tile::kRows, kSteps = Tile::kSteps;
  static constexpr int kRun = Spec::kRun;

public:
  template <int S>
  __forceinline__ void load(const Tile &tile, const QuantizeSlot &slot,
                            const Span *spans) {
    constexpr Slot kSlot = Spec::kSlots[S];
    constexpr Type kType =
        kSlot.isQuantized() ? kSlot.format.element : kSlot.type;
    if constexpr (kSlot.isQuantized())
      Cells<Spec, S>::load(tile, slot.source, scales[S]);

    auto getGroup = [&](int r) {
      return Spec::kWalksPanels || Spec::kHasGaps
                 ? tile.group
                 : findGroup<Spec::kGroups>(spans, tile.getRow(r));
    };
    if constexpr (kIsScalar<S>) {
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        if (tile.isLive(r))
          runs[S][r][0].template loadAligned<kType, 1>(getAddress<kType>(
              slot.view, 0,
              kSlot.role == Role::Row ? tile.getRow(r) : getGroup(r)));
    } else if constexpr (kIsTransposed<S>) {
      // Here runs go down the columns.
      const int count = tile.liveRows - Tile::getDown() * kRows;
      const Lines columns = tile.template locateColumns<S>(
          slot, Tile::getAcross(), Tile::getDown());
      loadRuns<S, kType, kRows, kRun>(
          tile, slot.isAligned, count, [&](int) { return count > 0; },
          [&](int i) { return columns.get(i); });
    } else if constexpr (Spec::kTopK > 0) {
      int tokens[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        tokens[r] = tile.isLive(r) ? tile.getToken(tile.getRow(r)) : -1;
      loadRuns<S, kType, kRun, kRows>(
          tile, slot.isAligned, kRun, [&](int r) { return tokens[r] >= 0; },
          [&](int r) {
            return getAddress<kType>(slot.view, tokens[r], tile.getColumn(0));
          });
    } else {
      const Lines rows = tile.template locateRows<S, kType>(slot);
      loadRuns<S, kType, kRun, kRows>(
          tile, slot.isAligned, kRun, [&](int r) { return tile.isLive(r); },
          [&](int r) {
            return Spec::kSlots[S].isMatrix()
                       ? rows.get(r)
                       : getAddress<kType>(slot.view, getGroup(r),
                                           tile.getColumn(0));
          });
    }
  }

  /// Must come between `load` and `get`. The whole block takes part.
  template <int S>
  __forceinline__ void shareScales() {
    if constexpr (Spec::kSlots[S].isQuantized()) {
      const auto getScale = Cells<Spec, S>::share(scales[S]);
#pragma unroll
      for (int cell = 0; cell < Cells<Spec, S>::kCount; ++cell)
        scales[S][cell] = getScale(cell);
    }
  }

  /// The value that the region sees. `i` counts columns in memory.
  template <int S>
  __forceinline__ float get(int r, int k, int i) const {
    constexpr Slot kSlot = Spec::kSlots[S];
    if constexpr (kIsScalar<S>) {
      return runs[S][r][0].template get<kSlot.type>(0);
    } else if constexpr (!kSlot.isQuantized()) {
      return runs[S][r][k].template get<kSlot.type>(i);
    } else {
      constexpr Type kElement = kSlot.format.element;
      const float code = kIsTransposed<S>
                             ? runs[S][i % kRows][0].template get<kElement>(r)
                             : runs[S][r][k].template get<kElement>(i);
      const float value = code * scales[S][Cells<Spec, S>::getIndex(r, k, i)];
      return kSlot.type == F32 ? value : roundTo<kSlot.type>(value);
    }
  }

  template <int S>
  __forceinline__ u32 getCode(int r, int k, int i) const {
    return kIsTransposed<S> ? runs[S][i % kRows][0].getByte(r)
                            : runs[S][r][k].getByte(i);
  }

private:
  template <int S>
  static constexpr bool kIsScalar =
      Spec::kSlots[S].role == Role::Row || Spec::kSlots[S].role == Role::Group;
  template <int S>
  static constexpr bool kIsTransposed =
      Spec::kSlots[S].format.layout != Layout::RowMajor;

  /// Loads kSteps runs from each of `Count` lines. Of a run's `N` elements,
  /// `count` exist.
  template <int S, Type T, int N, int Count, typename IsLive, typename Locate>
  __forceinline__ void loadRuns(const Tile &tile, bool isAligned, int count,
                                IsLive isLive, Locate locate) {
    auto loadEach = [&](auto loadRun) {
#pragma unroll
      for (int line = 0; line < Count; ++line) {
        char *first = locate(line);
#pragma unroll
        for (int k = 0; k < kSteps; ++k)
          if (isLive(line) && tile.hasColumn(k))
            loadRun(runs[S][line][k], first + tile.template getOffset<S, T>(k));
      }
    };
    if (N == 1 || isAligned)
      loadEach([](Run &run, char *address) { run.loadAligned<T, N>(address); });
    else
      loadEach([&](Run &run, char *address) {
        run.loadElements<T, N>(address, count);
      });
  }

  typename Tile::Runs runs[Spec::kInputs] = {};
  float scales[Spec::kInputs][kRows * kSteps * kRun];
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_QUANTIZE_READER_CUH

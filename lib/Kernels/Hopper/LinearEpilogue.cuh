//===- LinearEpilogue.cuh - From a linear's sums to its results -*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_HOPPER_LINEAREPILOGUE_CUH
#define MOEFUSE_KERNELS_HOPPER_LINEAREPILOGUE_CUH

#include "Hopper/LinearShape.cuh"
#include "Hopper/Mainloop.cuh"

namespace moefuse::device {

/// Where a column of tiles leaves its share of a row sum.
template <typename Spec, int S>
__forceinline__ float *
getPartialSums(const typename LinearShape<Spec>::Params &params, int column) {
  int index = 0;
  unroll<S, Spec::kInputs>([&]<int Earlier>() {
    constexpr bool kIsSum = Spec::kSlots[Earlier].role == Role::Row;
    index += kIsSum;
  });
  return reinterpret_cast<float *>(params.scratch + kPartialsOffset) +
         i64(index * Spec::kColumnTiles + column) * params.rows;
}

/// One warp's epilogue, as Consumer.cuh drives it. The IR rounds a linear's
/// result, so `capture` may halve the sums' registers without changing a bit.
template <typename Spec>
class LinearEpilogue {
  using B = Block<Spec>;
  using Shape = LinearShape<Spec>;
  using Pairs = PairLayout<Spec::kInterleave>;
  static constexpr Type kType = Spec::kType;
  static constexpr int kPlanes = Spec::kPlaneCount;
  static constexpr int kRowBoxes = B::kGroupRowBoxes;
  static constexpr int kInputs = Spec::kInputs, kSlots = Shape::kSlots;

public:
  __forceinline__ LinearEpilogue(const typename Shape::Params &params, int warp,
                                 int firstRowBox)
      : params(params), writer(B::getWriterBuffers(warp)),
        firstRow(firstRowBox * kBox + warp % kGroupWarps * kWarpRows) {}

  /// Takes on a tile, and starts to load its small operands.
  __forceinline__ void prepare(const Tile &next) {
    tile = next;
    unroll<kPlanes>([&]<int P>() { loadBias<P>(); });
    unroll<kSlots>([&]<int S>() {
      constexpr Role kRole = Spec::kSlots[S].role;
      constexpr Type kValueType = Spec::kSlots[S].type;
      if constexpr (!Spec::kSlots[S].isMatrix())
        forEachRow([&](int box, int half, int row) {
          float &value = rowValues[S][box][half];
          if constexpr (S >= kInputs)
            value = 0;
          else if constexpr (kRole == Role::Row)
            value = loadRowValue<kValueType>(params.slots[S].view, row);
          else
            value = load<kValueType>(
                getAddress<kValueType>(params.slots[S].view, 0, tile.group));
        });
    });
  }

  /// Takes the place of `capture` for a warp with no share of the tile. It
  /// frees the registers of the last tile's products.
  __forceinline__ void discard() {
    unroll<kRowBoxes * B::kColumnBoxes>(
        [&]<int I>() { products[I % kRowBoxes][I / kRowBoxes] = {}; });
  }

  /// Adds the bias to the first `Rows` by `Columns` boxes, and rounds them.
  template <int Rows, int Columns>
  __forceinline__ void capture(const TileSums<Spec> &sums) {
    discard();
    unroll<Columns>([&]<int C>() {
      constexpr bool kHasBias = Spec::kPlanes[C % kPlanes].hasBias;
      constexpr bool kHasScale = Spec::kPlanes[C % kPlanes].hasBiasScale;
#pragma unroll
      for (int i = 0; i < Fragment::kWords; i += 2) {
        u32 biases = 0;
        if constexpr (kHasBias)
          biases = __shfl_sync(kAllLanes, bias[C], Fragment::getColumn(i) / 2);
#pragma unroll
        for (int row = 0; row < 2 * Rows; ++row) {
          const int box = row / 2, half = row % 2;
          auto finish = [&](int k) {
            float sum = sums[box][C][2 * (i + half) + k];
            if constexpr (kHasScale)
              return fmaf(biasScale[C % kPlanes][box][half],
                          unpack<kType>(biases, k), sum);
            else if constexpr (kHasBias)
              return sum + unpack<kType>(biases, k);
            else
              return sum;
          };
          products[box][C].words[i + half] = pack<kType>(finish(0), finish(1));
        }
      }
    });
  }

  template <int Chunk>
  __forceinline__ void runChunk(typename B::StagePosition &position) {
    if constexpr (Shape::kStaged > 0)
      B::stageFull(position.index).wait(position.parity);
    unroll<kRowBoxes>([&]<int Box>() {
      const int row = firstRow + Box * kBox;
      const bool isLive =
          row < tile.rows.count && Chunk < Shape::countChunks(tile);
      Fragment values[kSlots];
      if constexpr (Shape::kStaged > 0) {
        loadStaged(values, B::getStage(position.index) + row * kBoxRowBytes);
        if constexpr (Box == kRowBoxes - 1) {
          fenceForTMA();
          __syncwarp();
          B::releaseStage(position.index);
          position.advance();
        }
      }
      if (isLive)
        runBox<Box, Chunk>(values, row);
    });
    if constexpr (Chunk == Shape::kChunks - 1)
      unroll<kSlots, kInputs>([&]<int S>() { storeRowSums<S>(); });
  }

private:
  /// Calls `body(box, half, row)` for the rows of the tile that this thread
  /// holds.
  template <typename Body>
  __forceinline__ void forEachRow(Body &&body) const {
#pragma unroll
    for (int i = 0; i < 2 * kRowBoxes; ++i)
      body(i / 2, i % 2, firstRow + i / 2 * kBox + Fragment::getRow(i));
  }

  __forceinline__ int getAbsoluteRow(int row) const {
    return tile.rows.end - tile.rows.count + row;
  }

  template <Type T>
  __forceinline__ float loadRowValue(View view, int row) const {
    if (row >= tile.rows.count)
      return 0;
    return load<T>(getAddress<T>(view, 0, getAbsoluteRow(row)));
  }

  /// Each lane holds two columns of each box.
  template <int P>
  __forceinline__ void loadBias() {
    constexpr Plane kPlane = Spec::kPlanes[P];
    if constexpr (kPlane.hasBias) {
#pragma unroll
      for (int chunk = 0; chunk < Shape::kChunks; ++chunk) {
        int column = Shape::template getColumn<P>(tile, chunk) + 2 * getLane();
        bias[chunk * kPlanes + P] =
            column < Shape::template kExtent<P>
                ? *reinterpret_cast<const u32 *>(
                      getAddress<kType>(params.bias[P], tile.group, column))
                : 0;
      }
    }
    if constexpr (kPlane.hasBiasScale)
      forEachRow([&](int box, int half, int row) {
        biasScale[P][box][half] = loadRowValue<Spec::kPlanes[P].biasScaleType>(
            params.biasScale[P], row);
      });
  }

  __forceinline__ void loadStaged(Fragment *values, u32 rows) const {
    unroll<kInputs, kPlanes>([&]<int S>() {
      if constexpr (Spec::kSlots[S].isMatrix()) {
        constexpr int kIndex = Shape::countStagedBefore(S);
        values[S].load(rows + kIndex * B::kRowBoxes * kBoxBytes);
      }
    });
  }

  template <int S>
  __forceinline__ void write(const Fragment &fragment, int row, int chunk) {
    writer.write(fragment, params.slots[S].map,
                 tile.rows.at(row, Shape::template getColumn<S>(tile, chunk)));
  }

  template <int Box, int Chunk>
  __forceinline__ void runBox(Fragment *values, int row) {
    unroll<kPlanes>([&]<int P>() {
      values[P] = products[Box][Chunk * kPlanes + P];
      if constexpr (Spec::kPlanes[P].isKept)
        write<P>(values[P], row, Chunk);
    });
    if constexpr (Spec::kResults > 0) {
      unroll<kInputs>([&]<int S>() {
        if constexpr (Spec::kSlots[S].role == Role::Gate)
          Pairs::split(values + S);
      });
      applyRegion<Box>(values, Shape::getGridColumn(tile, Chunk));
      unroll<kSlots, kInputs>([&]<int S>() {
        if constexpr (Spec::kSlots[S].role == Role::Gate)
          Pairs::merge(values + S);
        if constexpr (Spec::kSlots[S].isMatrix())
          write<S>(values[S], row, Chunk);
      });
    }
  }

  template <int Box>
  __forceinline__ void applyRegion(Fragment *values, int firstColumn) {
#pragma unroll
    for (int i = 0; i < Fragment::kWords; ++i) {
      float points[2][kSlots];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        unroll<kInputs>([&]<int S>() {
          if constexpr (Spec::kSlots[S].isMatrix())
            points[k][S] = unpack<kType>(values[S].words[i], k);
          else
            points[k][S] = rowValues[S][Box][i % 2];
        });
        Spec::apply(points[k], points[k] + kInputs);
      }
      // The width is a multiple of 8, so all lanes agree.
      const bool isInside =
          Spec::kWidth % kBox == 0 || firstColumn + i / 2 * 8 < Spec::kWidth;
      unroll<kSlots, kInputs>([&]<int S>() {
        if constexpr (Spec::kSlots[S].isMatrix())
          values[S].words[i] = pack<kType>(points[0][S], points[1][S]);
        else if (isInside)
          rowValues[S][Box][i % 2] += points[0][S] + points[1][S];
      });
    }
  }

  template <int S>
  __forceinline__ void storeRowSums() {
    if constexpr (Spec::kSlots[S].role == Role::Row)
      forEachRow([&](int box, int half, int row) {
        float sum = sumAcrossLanes<4>(rowValues[S][box][half]);
        if (getLane() % 4 == 0 && row < tile.rows.count &&
            tile.column < Spec::kColumnTiles)
          getPartialSums<Spec, S>(params, tile.column)[getAbsoluteRow(row)] =
              sum;
      });
  }

  const typename Shape::Params &params;
  FragmentWriter writer;
  /// This warp's first row within a tile.
  const int firstRow;

  Tile tile = {};
  Fragment products[kRowBoxes][B::kColumnBoxes];
  // Only the entries that the spec calls for take registers.
  u32 bias[B::kColumnBoxes];
  float biasScale[kPlanes][kRowBoxes][2];
  /// For each slot that is no matrix, its value or running sum in each row.
  float rowValues[kSlots][kRowBoxes][2];
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_LINEAREPILOGUE_CUH

//===- Wgrad.cuh - The gradient of a grouped linear's weight ----*- C++ -*-===//
//
// Computes aᵀ·b over each group's rows. The ragged maps fill both operands with
// zeros past the group's end, so a neighbour's NaN never enters a sum. FP8
// operands are token-major, and their panels are padded with zeros already.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_WGRAD_CUH
#define MOEFUSE_KERNELS_HOPPER_WGRAD_CUH

#include "Hopper/BiasGradient.cuh"
#include "Hopper/Consumer.cuh"
#include "Hopper/Gatherer.cuh"
#include "Hopper/Loader.cuh"
#include "SumScale.cuh"
#include "WgradOrder.cuh"

namespace moefuse::device {

/// One warp's epilogue, as Consumer.cuh drives it. An f32 result cannot be
/// packed away, so `capture` writes it at once.
template <typename Spec>
class WgradEpilogue {
  using B = Block<Spec>;
  using Shape = WgradShape<Spec>;
  static constexpr bool kIsWide = Spec::kResultType == F32;
  static constexpr bool kWritesAtOnce =
      Spec::kIsScaled && !kIsWide && B::kColumnBoxes <= Spec::kWriterBuffers;

public:
  struct Output {
    const WgradParams &params;
    const ExpertTable<Spec::kTableSize> &experts;
  };

  __forceinline__ WgradEpilogue(Output output, int warp, int firstRowBox)
      : output(output), writer(B::getWriter(warp)),
        firstRow(firstRowBox * kBox + warp % kGroupWarps * kWarpRows) {}

  __forceinline__ void prepare(const Tile &tile) {
    matrix = findExpert<Spec>(output.experts, 0, tile.group);
    row = tile.row * Spec::kTileRows + firstRow;
    column = B::getFirstColumn(tile.column);
    // An empty group has nothing to add.
    const bool isWritten = !Spec::kAccumulates || tile.rows.count > 0;
    columns = isWritten ? B::countChunks(tile.column) * kBox : 0;
    scale.load(output.params.globalScalesOfA, output.params.globalScalesOfB,
               tile.group);
  }

  /// An empty group's gradient is zero, whatever its global scales.
  __forceinline__ void discard() {
    const TileSums<Spec> zeros = {};
    take<B::kGroupRowBoxes, B::kColumnBoxes>(zeros);
  }

  template <int Rows, int Columns>
  __forceinline__ void capture(TileSums<Spec> &sums) {
    if constexpr (SumScale<Spec>::kExists)
      unroll<Rows * Columns>([&]<int I>() {
#pragma unroll
        for (float &sum : sums[I / Columns][I % Columns])
          sum = scale.apply(sum);
      });
    take<Rows, Columns>(sums);
  }

  static constexpr int kSlices = B::kChunks;

  template <int Slice>
  __forceinline__ void runSlice() {
    unroll<B::kGroupRowBoxes>(
        [&]<int R>() { write(results[R][Slice], R, Slice * kBox); });
  }

  __forceinline__ void run(typename B::StagePosition &) {
    if constexpr (kWritesAtOnce) {
      if (row < Spec::kRows)
        writer.template writeAll<Spec::kAccumulates>(results[0], columns / kBox,
                                                     output.params.result,
                                                     matrix.at(row, column));
    } else if constexpr (!kIsWide) {
      unroll<kSlices>([&]<int S>() { runSlice<S>(); });
    }
  }

private:
  template <int Rows, int Columns>
  __forceinline__ void take(const TileSums<Spec> &sums) {
    unroll<B::kGroupRowBoxes * B::kColumnBoxes>([&]<int I>() {
      constexpr int kRow = I / B::kColumnBoxes, kColumn = I % B::kColumnBoxes;
      if constexpr (kRow >= Rows || kColumn >= Columns) {
        results[kRow][kColumn] = {};
      } else if constexpr (kIsWide) {
        write(WideFragment{sums[kRow][kColumn]}, kRow, kColumn * kBox);
        write(WideFragment{sums[kRow][kColumn] + Fragment::kWords}, kRow,
              kColumn * kBox + WideFragment::kColumns);
      } else {
#pragma unroll
        for (int i = 0; i < Fragment::kWords; ++i)
          results[kRow][kColumn].words[i] = pack<Spec::kResultType>(
              sums[kRow][kColumn][2 * i], sums[kRow][kColumn][2 * i + 1]);
      }
    });
  }

  template <typename Piece>
  __forceinline__ void write(const Piece &piece, int rowBox, int offset) {
    if (row + rowBox * kBox < Spec::kRows && offset < columns)
      writer.template write<Spec::kAccumulates>(
          piece, output.params.result,
          matrix.at(row + rowBox * kBox, column + offset));
  }

  const Output output;
  typename B::Writer writer;
  /// This warp's first row within a tile.
  const int firstRow;

  ExpertMatrix matrix = {};
  int row = 0, column = 0, columns = 0;
  SumScale<Spec> scale;
  Fragment results[B::kGroupRowBoxes][B::kColumnBoxes];
};

template <typename Spec>
class Wgrad {
  using B = Block<Spec>;
  using Shape = WgradShape<Spec>;
  using Epilogue = WgradEpilogue<Spec>;
  template <int Rows>
  using Gatherer = WgradGatherer<Spec, Rows>;

public:
  static __forceinline__ void
  run(const WgradParams &params, const ExpertTable<Spec::kTableSize> &experts) {
    const int warp = makeUniform(threadIdx.x / kWarpSize);
    B::enter(kConsumerWarps +
             (Spec::kHasBias ? BiasGradient<Spec>::kWarps : 0));
    if (warp < kConsumerWarps) {
      claimRegisters();
      Consumer<Spec, Shape, Epilogue>(
          typename Epilogue::Output{params, experts}, warp)
          .run();
    } else {
      shedRegisters();
      if (warp == kLoaderWarp)
        loadTiles(params);
      else if (warp == kDealerWarp && B::getRank() == 0)
        TileQueue<Spec>().deal(WgradOrder<Spec>{params.spans},
                               reinterpret_cast<u32 *>(params.scratch));
      else if (warp >= kFirstSpareWarp)
        runSpareWarp(params, warp - kFirstSpareWarp);
    }
    B::leave();
  }

private:
  struct Source {
    const WgradParams &params;
    const Tile &tile;

    __forceinline__ BoxSource locateA(int box, int k) const {
      return {params.a, locate(getFeatureOfA() + box * kBox, k)};
    }
    __forceinline__ BoxSource locateB(int box, int k) const {
      return {params.b, locate(getFeatureOfB() + box * kBox, k)};
    }

    __forceinline__ auto makeGatherer() const {
      return Gatherer<B::kLoaderRows>(params, tile, 0);
    }

    __forceinline__ auto getScalesOfA(int step) const {
      return getScales<Spec::kA>(params.scalesOfA, step, getFeatureOfA(),
                                 Spec::kRows);
    }
    __forceinline__ auto getScalesOfB(int step, int box) const {
      return getScales<Spec::kB>(params.scalesOfB, step,
                                 getFeatureOfB() + box * kBox, Spec::kColumns);
    }

    __forceinline__ int getFeatureOfA() const {
      return tile.row * Spec::kTileRows;
    }
    __forceinline__ int getFeatureOfB() const {
      return B::getFirstColumn(tile.column);
    }
    __forceinline__ int getPanel(int k) const {
      return getFirstPanel(tile.group, tile.rows.end - tile.rows.count) +
             k / kPanelRows;
    }

    __forceinline__ Coordinates locate(int feature, int k) const {
      if constexpr (Spec::kIsScaled)
        return {0, feature, getPanel(k), 0};
      return locateRagged(tile.rows, k, feature);
    }

    template <ScaledOperand Operand>
    __forceinline__ ScaleLine<Operand, sizeof(float)>
    getScales(const ScaleView &view, int step, int feature,
              int features) const {
      const int block =
          getPanelBlock<Operand.depthBlock>(tile.group, getPanel(0));
      return {view, 0, block, step, feature, features - feature};
    }
  };

  static __forceinline__ void runSpareWarp(const WgradParams &params,
                                           int warp) {
    if constexpr (Spec::kIsScaled)
      loadScales<Spec, Shape>(
          warp, [&](const Tile &tile) { return Source{params, tile}; });
    else if constexpr (Spec::kHasBias)
      BiasGradient<Spec>::run(params, warp);
    else if constexpr (B::kGatheringSpares > 0)
      gatherTiles<Spec, Shape, Gatherer<B::kSpareRows>>(params, warp);
  }

  static __forceinline__ void loadTiles(const WgradParams &params) {
    Loader<Spec, Shape> loader;
    for (Tile tile = loader.takeTile(); tile.exists(); tile = loader.takeTile())
      loader.loadOperands(tile, Source{params, tile});
  }
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_WGRAD_CUH

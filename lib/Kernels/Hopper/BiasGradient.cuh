//===- BiasGradient.cuh - Column sums that ride on a wgrad ------*- C++ -*-===//
//
// The output's gradient passes through shared memory anyway, so the spare warps
// sum its columns there.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_BIASGRADIENT_CUH
#define MOEFUSE_KERNELS_HOPPER_BIASGRADIENT_CUH

#include "Hopper/Mainloop.cuh"
#include "Hopper/WgradShape.cuh"

namespace moefuse::device {

template <typename Spec>
class BiasGradient {
  using B = Block<Spec>;
  using Shape = WgradShape<Spec>;

public:
  static constexpr int kWarps = kSpareWarps;

  static __forceinline__ void run(const WgradParams &params, int warp) {
    TileQueue<Spec> queue;
    typename B::StagePosition position;
    for (Tile tile = queue.pop(); tile.exists(); tile = queue.pop()) {
      const int firstColumn =
          kSumsB ? B::getFirstColumn(tile.column) : tile.row * Spec::kTileRows;
      const int across = kSumsB ? tile.row : tile.column;
      const int box = (across * kWarps + warp) * kBoxesPerWarp;
      if (box < countBoxes(tile) && across < kTilesAcross)
        sumBoxes(params, tile, position, box, firstColumn + box * kBox);
      else
        passStages<Spec>(position, Shape::countSteps(tile));
    }
  }

private:
  /// Whether the output's gradient is operand B, or A.
  static constexpr bool kSumsB = Spec::kTransposed;
  static constexpr int kFeatures = kSumsB ? Spec::kColumns : Spec::kRows;
  static constexpr int kBoxes = kSumsB ? B::kColumnBoxes : B::kRowBoxes;
  /// The tiles that load the same boxes divide them.
  static constexpr int kTilesAcross =
      kSumsB ? divideCeil(Spec::kRows, Spec::kTileRows) : Spec::kColumnTiles;
  static constexpr int kBoxesPerWarp = divideCeil(kBoxes, kTilesAcross *kWarps);
  /// A lane reads 16 bytes, so a warp covers four rows at once.
  static constexpr int kLanesInRow = kBox / kVectorColumns;
  static constexpr int kRowsAtOnce = kWarpSize / kLanesInRow;

  using Sums = float[kVectorColumns];

  static __forceinline__ int countBoxes(const Tile &tile) {
    return kSumsB ? B::countChunks(tile.column) : Shape::countRowBoxes(tile);
  }

  static __forceinline__ float loadScale(const WgradParams &params,
                                         const Tile &tile, int row) {
    if (!Spec::kHasBiasScale || row >= tile.rows.count)
      return 1;
    return load<Spec::kBiasScaleType>(getAddress<Spec::kBiasScaleType>(
        params.biasScale, 0, tile.rows.end - tile.rows.count + row));
  }

  /// Adds 32 rows of a box. Lane l holds the scale of row l.
  static __forceinline__ void addRows(Sums &sums, u32 rows, float scales) {
#pragma unroll 2
    for (int first = 0; first < kWarpSize; first += kRowsAtOnce) {
      const int row = first + getLane() / kLanesInRow;
      const float scale =
          Spec::kHasBiasScale ? __shfl_sync(kAllLanes, scales, row) : 1;
      const uint4 bits = loadShared(rows + row * kBoxRowBytes +
                                    (getLane() ^ row) % kLanesInRow * 16);
      const u32 words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
      for (int i = 0; i < kVectorColumns; ++i)
        sums[i] =
            fmaf(scale, unpack<Spec::kType>(words[i / 2], i % 2), sums[i]);
    }
  }

  static __forceinline__ void sumBoxes(const WgradParams &params,
                                       const Tile &tile,
                                       typename B::StagePosition &position,
                                       int firstBox, int firstColumn) {
    Sums sums[kBoxesPerWarp] = {};
    const u32 offset = (firstBox + (kSumsB ? B::kRowBoxes : 0)) * kBoxBytes;
#pragma unroll 1
    for (int row = 0; row < tile.rows.count; row += kBox, position.advance()) {
      const float scales[] = {
          loadScale(params, tile, row + getLane()),
          loadScale(params, tile, row + kWarpSize + getLane())};
      B::stageFull(position.index).wait(position.parity);
      unroll<2 * kBoxesPerWarp>([&]<int I>() {
        addRows(sums[I / 2],
                B::getStage(position.index) + offset + I * kBoxBytes / 2,
                scales[I % 2]);
      });
      fenceForTMA();
      __syncwarp();
      B::releaseStage(position.index);
    }

    unroll<kBoxesPerWarp>([&]<int I>() {
#pragma unroll
      for (float &sum : sums[I])
        for (int distance = kLanesInRow; distance < kWarpSize; distance *= 2)
          sum += __shfl_xor_sync(kAllLanes, sum, distance);
      const int column = firstColumn + I * kBox + getLane() * kVectorColumns;
      if (getLane() < kLanesInRow && firstBox + I < countBoxes(tile) &&
          column < kFeatures)
        store<Spec::kBiasType>(getAddress<Spec::kBiasType>(params.biasGradient,
                                                           tile.group, column),
                               sums[I]);
    });
  }
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_BIASGRADIENT_CUH

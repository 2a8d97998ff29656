//===- Mainloop.cuh - Both ends of the ring of stages -----------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_HOPPER_MAINLOOP_CUH
#define MOEFUSE_KERNELS_HOPPER_MAINLOOP_CUH

#include "Hopper/Block.cuh"
#include "Hopper/WGMMA.cuh"

namespace moefuse::device {

/// The loader's end, used by one thread.
template <typename Spec>
class StageFiller {
  using B = Block<Spec>;

public:
  /// Waits for the next stage, which will be full once `boxes` have arrived.
  __forceinline__ void open(int boxes) {
    B::stageEmpty(position.index).wait(position.parity ^ 1);
    full = B::stageFull(position.index);
    stage = B::getStage(position.index);
    full.arriveExpecting(boxes * kBoxBytes);
    position.advance();
  }

  /// Fills one box of the open stage. Where both blocks of the cluster want the
  /// same boxes, each fetches every other one for both.
  __forceinline__ void load(int box, const TensorMap &map, Coordinates at,
                            bool isShared,
                            Eviction eviction = Eviction::Normal) const {
    if (Spec::kCluster == 1 || !isShared)
      loadBox(stage + box * kBoxBytes, map, at, full, eviction);
    else if (box % 2 == B::getRank())
      multicastBox(stage + box * kBoxBytes, map, at, full, eviction);
  }

private:
  typename B::StagePosition position;
  Barrier full;
  u32 stage;
};

/// A warpgroup's share of a tile, as boxes of rows by boxes of columns.
template <typename Spec>
using TileSums =
    BoxSums[Block<Spec>::kGroupRowBoxes][Block<Spec>::kColumnBoxes];

/// A consumer's end. Multiplies the first `Rows` by `Columns` boxes of its
/// share of one tile, so that an edge tile pays only for the boxes it has.
template <typename Spec, Major MajorA, Major MajorB, int Rows, int Columns>
class Mainloop {
  using B = Block<Spec>;

public:
  /// Starts on the first stage.
  __forceinline__ Mainloop(TileSums<Spec> &sums,
                           typename B::StagePosition &position, int firstRowBox)
      : sums(sums), position(position), firstRowBox(firstRowBox) {
    start(false);
  }

  /// Starts on the next stage, and releases the one before once it is read.
  __forceinline__ void step() {
    const u32 previous = current;
    start(true);
    awaitMMABatches<1>();
    B::releaseStage(previous);
  }

  /// After this the sums may be read.
  __forceinline__ void finish() {
    awaitMMABatches<0>();
    unroll<Rows * Columns>(
        [&]<int I>() { pin(sums[I / Columns][I % Columns]); });
    B::releaseStage(current);
  }

private:
  __forceinline__ void start(bool accumulate) {
    current = position.index;
    const u32 stage = B::getStage(current);
    const auto a = Operand<MajorA>::at(stage + firstRowBox * kBoxBytes);
    const auto b = Operand<MajorB>::at(stage + B::kRowBoxes * kBoxBytes);
    B::stageFull(current).wait(position.parity);
    beginMMABatch();
#pragma unroll
    for (int slice = 0; slice < kBox / kMMADepth; ++slice)
#pragma unroll
      for (int row = 0; row < Rows; ++row)
        startMMA<Spec::kType, MajorA, MajorB, Columns>(
            sums[row], a.describe(row, slice), b.describe(0, slice),
            accumulate || slice > 0);
    commitMMABatch();
    position.advance();
  }

  TileSums<Spec> &sums;
  typename B::StagePosition &position;
  const int firstRowBox;
  u32 current;
};

/// A consumer with no share of a tile must still release its stages.
template <typename Spec>
__forceinline__ void passStages(typename Block<Spec>::StagePosition &position,
                                int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i, position.advance()) {
    Block<Spec>::stageFull(position.index).wait(position.parity);
    __syncwarp();
    Block<Spec>::releaseStage(position.index);
  }
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_MAINLOOP_CUH

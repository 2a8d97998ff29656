//===- Linear.cuh - A grouped linear with a generated epilogue --*- C++ -*-===//
//
// A is the input's ragged rows, and B is the weight of their group.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_LINEAR_CUH
#define MOEFUSE_KERNELS_HOPPER_LINEAR_CUH

#include "Hopper/Consumer.cuh"
#include "Hopper/LinearEpilogue.cuh"
#include "Hopper/TileOrder.cuh"

namespace moefuse::device {

template <typename Spec>
class Linear {
  using B = Block<Spec>;
  using Shape = LinearShape<Spec>;
  using Params = typename Shape::Params;
  using Experts = ExpertTable<Spec::kTableSize>;
  static constexpr int kPlanes = Spec::kPlaneCount;

public:
  static __forceinline__ void run(const Params &params,
                                  const Experts &experts) {
    const int warp = makeUniform(threadIdx.x / kWarpSize);
    if (warp == kLoaderWarp && electLane()) {
      prefetch(params.input);
      unroll<kPlanes>([&]<int P>() { prefetch(params.weights[P]); });
    }
    B::enter();
    if (warp < kConsumerWarps) {
      claimRegisters();
      Consumer<Spec, Shape, LinearEpilogue<Spec>>(params, warp).run();
    } else {
      shedRegisters();
      if (warp == kLoaderWarp)
        loadTiles(params, experts);
      else if (warp >= kFirstSpareWarp)
        zeroDeadRows(params);
      else if (B::getRank() == 0)
        TileQueue<Spec>().deal(RaggedOrder<Spec>(params.spans),
                               reinterpret_cast<u32 *>(params.scratch));
    }
    B::leave();
  }

  /// A second kernel, with a thread for each row: adds up the shares of the row
  /// sums in a fixed order.
  static __forceinline__ void finishRowSums(const Params &params) {
    const int row = blockIdx.x * kBlockThreads + threadIdx.x;
    awaitPredecessor();
    if (row >= params.rows)
      return;
    const bool isLive = row < params.spans[Spec::kGroups].start;
    unroll<Shape::kSlots, Spec::kInputs>([&]<int S>() {
      constexpr Slot kSlot = Spec::kSlots[S];
      if constexpr (kSlot.role == Role::Row) {
        float sum = 0;
        if (isLive)
          for (int column = 0; column < Spec::kColumnTiles; ++column)
            sum += getPartialSums<Spec, S>(params, column)[row];
        store<kSlot.type>(getAddress<kSlot.type>(params.slots[S].view, 0, row),
                          sum);
      }
    });
  }

private:
  static __forceinline__ void loadTiles(const Params &params,
                                        const Experts &experts) {
    TileQueue<Spec> queue;
    StageFiller<Spec> filler;
    for (Tile tile = queue.pop(); tile.exists(); tile = queue.pop()) {
      if (electLane()) {
        loadOperands(params, experts, tile, filler);
        if constexpr (Shape::kStaged > 0)
          loadStaged(params, tile, filler);
      }
      __syncwarp();
    }
  }

  static __forceinline__ void loadOperands(const Params &params,
                                           const Experts &experts,
                                           const Tile &tile,
                                           StageFiller<Spec> &filler) {
    const int rowBoxes = Shape::countRowBoxes(tile),
              chunks = Shape::countChunks(tile);
    const ExpertMatrix weights[] = {
        findExpert<Spec>(experts, 0, tile.group),
        findExpert<Spec>(experts, kPlanes - 1, tile.group)};
#pragma unroll 1
    for (int k = 0; k < Spec::kDepth; k += kBox) {
      filler.open(rowBoxes + chunks * kPlanes);
      unroll<B::kColumnBoxes>([&]<int C>() {
        int n = Shape::template getColumn<C % kPlanes>(tile, C / kPlanes);
        const ExpertMatrix &weight = weights[C % kPlanes];
        if (C / kPlanes < chunks)
          filler.load(B::kRowBoxes + C, params.weights[C % kPlanes],
                      Spec::kTransposed ? weight.at(k, n) : weight.at(n, k),
                      tile.sharesB, KNOB_B);
      });
      unroll<B::kRowBoxes>([&]<int R>() {
        if (R < rowBoxes)
          filler.load(R, params.input, tile.rows.at(R * kBox, k), !tile.sharesB,
                      KNOB_A);
      });
    }
  }

  static __forceinline__ void loadStaged(const Params &params, const Tile &tile,
                                         StageFiller<Spec> &filler) {
#pragma unroll 1
    for (int chunk = 0; chunk < Shape::kChunks; ++chunk) {
      const int rowBoxes =
          chunk < Shape::countChunks(tile) ? Shape::countRowBoxes(tile) : 0;
      filler.open(rowBoxes * Shape::kStaged);
      unroll<Spec::kInputs, kPlanes>([&]<int S>() {
        if constexpr (Spec::kSlots[S].isMatrix()) {
          constexpr int kFirstBox = Shape::countStagedBefore(S) * B::kRowBoxes;
          const int column = Shape::template getColumn<S>(tile, chunk);
          for (int box = 0; box < rowBoxes; ++box)
            filler.load(kFirstBox + box, params.slots[S].map,
                        tile.rows.at(box * kBox, column), false, KNOB_STAGED);
        }
      });
    }
  }

  /// Rows past the last group belong to no tile.
  static __forceinline__ void zeroDeadRows(const Params &params) {
    const Span dead = params.spans[Spec::kGroups];
    unroll<Shape::kSlots>([&]<int S>() {
      constexpr bool kIsWritten =
          S < kPlanes ? Spec::kPlanes[S % kPlanes].isKept
                      : S >= Spec::kInputs && Spec::kSlots[S].isMatrix();
      // Interleaved gate and up are one view.
      if constexpr (kIsWritten &&
                    !(Spec::kSlots[S].role == Role::Up && Spec::kInterleave))
        for (int row = blockIdx.x; row < dead.length; row += gridDim.x)
#pragma unroll 1
          for (int column = threadIdx.x % kSpareThreads * kVectorColumns;
               column < Shape::template kExtent<S>;
               column += kSpareThreads * kVectorColumns)
            *reinterpret_cast<uint4 *>(getAddress<Spec::kType>(
                params.slots[S].view, dead.start + row, column)) = {};
    });
  }
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_LINEAR_CUH

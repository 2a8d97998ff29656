//===- Linear.cuh - A grouped linear with a generated epilogue --*- C++ -*-===//
//
// A is the input's ragged rows, and B is the weight of their group.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_LINEAR_CUH
#define MOEFUSE_KERNELS_HOPPER_LINEAR_CUH

#include "Hopper/Consumer.cuh"
#include "Hopper/LinearEpilogue.cuh"
#include "Hopper/Loader.cuh"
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
    Loader<Spec, Shape> loader;
    for (Tile tile = loader.takeTile(); tile.exists();
         tile = loader.takeTile()) {
      auto locateInput = [&](int box, int k) -> BoxSource {
        return {params.input, tile.rows.at(box * kBox, k)};
      };
      auto locateWeight = [&](int box, int k) -> BoxSource {
        const int plane = box % kPlanes, chunk = box / kPlanes;
        int n = Shape::template getColumn<0>(tile, chunk);
        if (plane != 0)
          n = Shape::template getColumn<kPlanes - 1>(tile, chunk);
        const ExpertMatrix weight =
            findExpert<Spec>(experts, plane, tile.group);
        return {params.weights[plane],
                Spec::kTransposed ? weight.at(k, n) : weight.at(n, k)};
      };
      loader.loadOperands(tile, locateInput, locateWeight);
#pragma unroll 1
      for (int chunk = 0; chunk < Shape::kStagedSteps; ++chunk)
        loadStaged(params, tile, chunk, loader);
    }
  }

  static __forceinline__ void loadStaged(const Params &params, const Tile &tile,
                                         int chunk,
                                         Loader<Spec, Shape> &loader) {
    const int rowBoxes =
        chunk < B::countChunks(tile.column) ? Shape::countRowBoxes(tile) : 0;
    loader.fillStage(rowBoxes * Shape::kStaged, [&](u32 stage, Barrier full) {
      unroll<Spec::kInputs, kPlanes>([&]<int S>() {
        if constexpr (Spec::kSlots[S].isMatrix()) {
          constexpr int kFirstBox = Shape::countStagedBefore(S) * B::kRowBoxes;
          const int column = Shape::template getColumn<S>(tile, chunk);
          for (int box = 0; box < rowBoxes; ++box)
            loadBox(stage + (kFirstBox + box) * kBoxBytes, params.slots[S].map,
                    tile.rows.at(box * kBox, column), full);
        }
      });
    });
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

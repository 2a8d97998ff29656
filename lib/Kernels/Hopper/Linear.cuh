//===- Linear.cuh - A grouped linear with a generated epilogue --*- C++ -*-===//
//
// A is the input's ragged rows, and B is the weight of their group.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_LINEAR_CUH
#define MOEFUSE_KERNELS_HOPPER_LINEAR_CUH

#include "Hopper/Epilogue.cuh"
#include "Hopper/RaggedOrder.cuh"

namespace moefuse::device {

template <typename Spec>
class Linear {
  using B = Block<Spec>;
  using Shape = LinearShape<Spec>;
  using Params = typename Shape::Params;
  using Position = typename B::StagePosition;
  static constexpr int kPlanes = Spec::kPlaneCount;

public:
  static __forceinline__ void run(const Params &params) {
    const int warp = makeUniform(threadIdx.x / kWarpSize);
    if (warp == kLoaderWarp && electLane()) {
      prefetch(params.input);
      unroll<kPlanes>([&]<int P>() { prefetch(params.weights[P]); });
    }
    B::enter();
    if (warp < kConsumerWarps) {
      claimRegisters();
      consume(params, warp);
    } else {
      shedRegisters();
      if (warp == kLoaderWarp)
        loadTiles(params);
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
  /// Whether a tile's epilogue runs in the shadow of the next tile's first
  /// steps. Staged inputs leave no registers for that, and precise functions
  /// make calls, across which no MMA may be in flight.
  static constexpr bool kDefersEpilogue =
      KNOB_DEFER && !Spec::kPingPong && Shape::kStaged == 0 &&
      !Spec::Math::kIsPrecise && Shape::kSteps >= Shape::kChunks &&
      B::kGroupRowBoxes * B::kColumnBoxes <= 4;

  template <int Rows, int Columns>
  using Loop =
      Mainloop<Spec, Major::K, Spec::kTransposed ? Major::MN : Major::K, Rows,
               Columns>;

  static __forceinline__ void loadTiles(const Params &params) {
    TileQueue<Spec> queue;
    StageFiller<Spec> filler;
    for (Tile tile = queue.pop(); tile.exists(); tile = queue.pop()) {
      if (electLane()) {
        loadOperands(params, tile, filler);
        if constexpr (Shape::kStaged > 0)
          loadStaged(params, tile, filler);
      }
      __syncwarp();
    }
  }

  static __forceinline__ int countRowBoxes(const Tile &tile) {
    return min(divideCeil(tile.rows.count, kBox), B::kRowBoxes);
  }

  static __forceinline__ void loadOperands(const Params &params,
                                           const Tile &tile,
                                           StageFiller<Spec> &filler) {
    const int rowBoxes = countRowBoxes(tile), chunks = Shape::countChunks(tile);
#pragma unroll 1
    for (int k = 0; k < Spec::kDepth; k += kBox) {
      filler.open(rowBoxes + chunks * kPlanes);
      unroll<B::kColumnBoxes>([&]<int C>() {
        int n = Shape::template getColumn<C % kPlanes>(tile, C / kPlanes);
        if (C / kPlanes < chunks)
          filler.load(B::kRowBoxes + C, params.weights[C % kPlanes],
                      Spec::kTransposed ? Coordinates{n, k, tile.group, 0}
                                        : Coordinates{k, n, tile.group, 0},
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
          chunk < Shape::countChunks(tile) ? countRowBoxes(tile) : 0;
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

  /// What a consumer warp carries from tile to tile.
  struct Consumer {
    const int group, firstRowBox;
    Epilogue<Spec> epilogue;
    Position position = {};
    /// The first warpgroup's first turn is free.
    u32 turnParity = group == 0;

    __forceinline__ void runEpilogue() {
      unroll<Shape::kChunks>(
          [&]<int C>() { epilogue.template runChunk<C>(position); });
    }

    __forceinline__ void awaitTurn() {
      if constexpr (Spec::kPingPong) {
        B::turn(group).wait(turnParity);
        turnParity ^= 1;
      }
    }

    /// A parity cannot tell laps apart, so the other warpgroup may look at its
    /// stages only when all of this tile's have been filled.
    __forceinline__ void passTurn() {
      if constexpr (Spec::kPingPong) {
        Position ahead = position;
        for (int i = 0; i < Shape::kStagedSteps; ++i, ahead.advance())
          B::stageFull(ahead.index).wait(ahead.parity);
        if (getLane() == 0)
          B::turn(group ^ 1).arrive();
      }
    }

    /// With `Overlap`, runs the last tile's epilogue between the first steps.
    template <int Rows, int Columns, bool Overlap = false>
    __forceinline__ void multiply(const Tile &tile) {
      TileSums<Spec> sums;
      Loop<Rows, Columns> loop(sums, position, firstRowBox);
      constexpr int kPeeled = Overlap ? Shape::kChunks : 1;
      if constexpr (Overlap)
        unroll<kPeeled>([&]<int C>() {
          if constexpr (C > 0)
            loop.step();
          epilogue.template runChunk<C>(position);
        });
      epilogue.prepare(tile);
#pragma unroll 1
      for (int step = kPeeled; step < Shape::kSteps; ++step)
        loop.step();
      passTurn();
      loop.finish();
      epilogue.template capture<Rows, Columns>(sums);
    }

    /// Takes a tile with the smallest mainloop that covers this share of it.
    template <int Rows = B::kGroupRowBoxes>
    __forceinline__ void multiplyEdge(const Tile &tile, int rowBoxes,
                                      int chunks) {
      if constexpr (Rows == 0) {
        epilogue.prepare(tile);
        passStages<Spec>(position, Shape::kSteps);
        passTurn();
        epilogue.discard();
      } else if (rowBoxes < Rows || chunks == 0) {
        multiplyEdge<Rows - 1>(tile, rowBoxes, chunks);
      } else if (Shape::kLastChunks < Shape::kChunks &&
                 (chunks < Shape::kChunks ||
                  (kDefersEpilogue && Rows == B::kGroupRowBoxes))) {
        multiply<Rows, Shape::kLastChunks * kPlanes>(tile);
      } else if constexpr (!kDefersEpilogue || Rows < B::kGroupRowBoxes) {
        multiply<Rows, B::kColumnBoxes>(tile);
      } else {
        __builtin_unreachable();
      }
    }
  };

  static __forceinline__ void consume(const Params &params, int warp) {
    const int group = warp / kGroupWarps;
    const int firstRowBox = Spec::kPingPong ? 0 : group * B::kGroupRowBoxes;
    Consumer self{group, firstRowBox, {params, warp, firstRowBox}};
    TileQueue<Spec> queue;
    auto skipOthersTile = [&] {
      queue.skip();
      self.position.skip(Shape::kSteps + Shape::kStagedSteps);
    };
    if (Spec::kPingPong && group == 1)
      skipOthersTile();

    while (true) {
      const Tile tile = queue.pop();
      const int rowBoxes = countRowBoxes(tile) - firstRowBox;
      const int chunks = Shape::countChunks(tile);
      if constexpr (kDefersEpilogue) {
        if (rowBoxes >= B::kGroupRowBoxes && chunks == Shape::kChunks) {
          self.template multiply<B::kGroupRowBoxes, B::kColumnBoxes, true>(
              tile);
          continue;
        }
        self.runEpilogue();
      }
      if (!tile.exists())
        break;
      self.awaitTurn();
      self.multiplyEdge(tile, rowBoxes, chunks);
      if constexpr (!kDefersEpilogue)
        self.runEpilogue();
      if constexpr (Spec::kPingPong)
        skipOthersTile();
    }
    awaitStores();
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

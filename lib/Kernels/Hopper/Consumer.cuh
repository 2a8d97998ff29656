//===- Consumer.cuh - A warp that multiplies tile after tile ----*- C++ -*-===//
//
// For each tile the epilogue gets `prepare` before the mainloop ends, `capture`
// with the sums (or `discard`, if there are none), and then `runChunk` for each
// chunk of columns in order.
//
// Cooperating warpgroups would leave the tensor cores idle during the chunks.
// So where registers allow, the chunks are *deferred*: each runs in the shadow
// of one of the next tile's first steps.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_CONSUMER_CUH
#define MOEFUSE_KERNELS_HOPPER_CONSUMER_CUH

#include "Hopper/Mainloop.cuh"
#include "Hopper/TileQueue.cuh"

namespace moefuse::device {

template <typename Spec, typename Shape, typename Epilogue>
class Consumer {
  using B = Block<Spec>;
  static constexpr int kRowBoxes = B::kGroupRowBoxes;
  static constexpr int kLastColumnBoxes =
      Shape::kLastChunks * (B::kColumnBoxes / Shape::kChunks);
  static constexpr bool kDefers = KNOB_DEFER && Shape::kCanDefer &&
                                  !Spec::kPingPong &&
                                  kRowBoxes * B::kColumnBoxes <= 4;

public:
  template <typename Params>
  __forceinline__ Consumer(const Params &params, int warp)
      : group(warp / kGroupWarps),
        firstRowBox(Spec::kPingPong ? 0 : group * kRowBoxes),
        epilogue(params, warp, firstRowBox), turnParity(group == 0) {}

  __forceinline__ void run() {
    if (group == 1)
      skipOthersTile();
    while (true) {
      const Tile tile = queue.pop();
      const int chunks = Shape::countChunks(tile);
      const int rowBoxes = chunks > 0 && Shape::countSteps(tile) > 0
                               ? Shape::countRowBoxes(tile) - firstRowBox
                               : 0;
      if constexpr (kDefers) {
        if (rowBoxes >= kRowBoxes && chunks == Shape::kChunks) {
          multiply<kRowBoxes, B::kColumnBoxes, true>(tile);
          continue;
        }
        runChunks();
      }
      if (!tile.exists())
        break;
      awaitTurn();
      multiplyPart<kRowBoxes>(tile, rowBoxes, chunks < Shape::kChunks);
      if constexpr (!kDefers)
        runChunks();
      skipOthersTile();
    }
    awaitStores();
  }

private:
  __forceinline__ void runChunks() {
    unroll<Shape::kChunks>(
        [&]<int C>() { epilogue.template runChunk<C>(position); });
  }

  /// With `Overlap`, runs the last tile's chunks between the first steps.
  template <int Rows, int Columns, bool Overlap = false>
  __forceinline__ void multiply(const Tile &tile) {
    const int steps = Shape::countSteps(tile);
    TileSums<Spec> sums;
    Mainloop<Spec, Shape::kMajorA, Shape::kMajorB, Rows, Columns> loop(
        sums, position, firstRowBox);
    if constexpr (Overlap)
      unroll<Shape::kChunks>([&]<int C>() {
        if (C > 0 && C < steps)
          loop.step();
        epilogue.template runChunk<C>(position);
      });
    epilogue.prepare(tile);
#pragma unroll 1
    for (int step = Overlap ? Shape::kChunks : 1; step < steps; ++step)
      loop.step();
    passTurn();
    loop.finish();
    epilogue.template capture<Rows, Columns>(sums);
  }

  /// Picks the smallest mainloop that covers this warpgroup's share of a tile.
  template <int Rows>
  __forceinline__ void multiplyPart(const Tile &tile, int rowBoxes,
                                    bool isNarrow) {
    if constexpr (Rows == 0) {
      epilogue.prepare(tile);
      passStages<Spec>(position, Shape::countSteps(tile));
      passTurn();
      epilogue.discard();
    } else if (rowBoxes < Rows) {
      multiplyPart<Rows - 1>(tile, rowBoxes, isNarrow);
    } else if (kLastColumnBoxes < B::kColumnBoxes && isNarrow) {
      multiply<Rows, kLastColumnBoxes>(tile);
    } else if constexpr (kDefers && Rows == kRowBoxes) {
      __builtin_unreachable();
    } else {
      multiply<Rows, B::kColumnBoxes>(tile);
    }
  }

  __forceinline__ void skipOthersTile() {
    if constexpr (Spec::kPingPong) {
      queue.skip();
      position.skip(Shape::kSteps + Shape::kStagedSteps);
    }
  }

  __forceinline__ void awaitTurn() {
    if constexpr (Spec::kPingPong) {
      B::turn(group).wait(turnParity);
      turnParity ^= 1;
    }
  }

  /// A parity cannot tell laps apart, so the other warpgroup may wait on its
  /// stages only once all of this tile's have been filled.
  __forceinline__ void passTurn() {
    if constexpr (Spec::kPingPong) {
      typename B::StagePosition ahead = position;
      for (int i = 0; i < Shape::kStagedSteps; ++i, ahead.advance())
        B::stageFull(ahead.index).wait(ahead.parity);
      if (getLane() == 0)
        B::turn(group ^ 1).arrive();
    }
  }

  const int group, firstRowBox;
  Epilogue epilogue;
  TileQueue<Spec> queue;
  typename B::StagePosition position;
  /// The first warpgroup's first turn is free.
  u32 turnParity;
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_CONSUMER_CUH

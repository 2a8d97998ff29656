//===- Gatherer.cuh - Copies rows through a routing -------------*- C++ -*-===//
//
// TMA cannot gather, so threads copy such an operand's boxes in *pieces* of 16
// bytes, and swizzle them as TMA would. Eight lanes take one row of a box. A
// warp takes a *share* at a time: rows 0-3 of every eight, or rows 4-7. So all
// of a lane's pieces in a share have the same swizzle.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_GATHERER_CUH
#define MOEFUSE_KERNELS_HOPPER_GATHERER_CUH

#include "Hopper/TileQueue.cuh"
#include "Region.cuh"
#include "Routing/Routing.cuh"

namespace moefuse::device {

constexpr int kPieceBytes = 16, kRowPieces = kBoxRowBytes / kPieceBytes;
constexpr int kSwizzleRows = 8, kBoxShares = 2;
/// The pieces that one lane copies of a share.
constexpr int kLanePieces = kBox / kSwizzleRows;
/// As unsigned numbers, tokens lie below this and -1 does not.
constexpr u32 kTokenLimit = 1u << 31;

/// The slot of one of `rows`, or -1 past their end.
__forceinline__ int loadSlot(const int *routing, const RaggedRows &rows,
                             int row) {
  return row < rows.count ? slotOfRow(routing, rows.getFirst() + row) : -1;
}

/// Apart from the load, so that nothing need wait for that.
template <typename Spec>
__forceinline__ int getToken(int slot) {
  return slot < 0 ? slot : int(u32(slot) / Spec::kTopK);
}

/// source + token * stride, in a form that ptxas makes one instruction.
__forceinline__ u64 locateToken(const char *source, u32 stride, u32 token) {
  u64 address;
  asm("{.reg .b32 low, high; mov.b64 {low, high}, %1;"
      " mad.lo.cc.u32 low, %2, %3, low; madc.hi.u32 high, %2, %3, high;"
      " mov.b64 %0, {low, high};}"
      : "=l"(address)
      : "l"(source), "r"(token), "r"(stride));
  return address;
}

/// If `isWanted`, starts to copy a piece of a token's row, or to zero it if the
/// token is not below `limit`. Only a piece that is copied needs an address.
template <int Box, int Index, int SourceOffset = 0>
__forceinline__ void copyPiece(u32 destination, u64 source, u32 token,
                               u32 limit, bool isWanted = true) {
  asm volatile("{.reg .pred wanted, missing;"
               " setp.ge.u32 missing, %2, %3; setp.ne.b32 wanted, %4, 0;"
               " @wanted cp.async.cg.shared.global.L2::256B"
               " [%0+%5], [%1+%6], 16, missing;}" ::"r"(destination),
               "l"(source), "r"(token), "r"(limit), "r"(int(isWanted)),
               "n"(Box * kBoxBytes + Index * kSwizzleRows * kBoxRowBytes),
               "n"(SourceOffset)
               : "memory");
}

/// The same for a token's scale.
__forceinline__ void copyScale(u32 destination, u64 source, int token) {
  asm volatile(
      "{.reg .pred missing; setp.lt.s32 missing, %2, 0;"
      " cp.async.ca.shared.global [%0], [%1], 4, missing;}" ::"r"(destination),
      "l"(source), "r"(token)
      : "memory");
}

/// One lane's place in a share.
struct Share {
  int index;

  /// Each lane looks up the token of one row of the box.
  __forceinline__ int getLookedUpRow() const {
    return getLane() % kRowPieces * kSwizzleRows + getFirstRow();
  }

  /// Given those, the token of one of this lane's pieces.
  static __forceinline__ int fetchToken(int lookedUp, int piece) {
    return __shfl_sync(kAllLanes, lookedUp, piece, kRowPieces);
  }

  /// Where this lane's pieces lie within their rows in global memory.
  static __forceinline__ int getRowOffset() {
    return getLane() % kRowPieces * kPieceBytes;
  }

  /// Where its first piece lies within a box.
  __forceinline__ u32 getBoxOffset() const {
    return getFirstRow() * kBoxRowBytes +
           (getRowOffset() ^ getFirstRow() * kPieceBytes);
  }

private:
  __forceinline__ int getFirstRow() const {
    return index * (kSwizzleRows / kBoxShares) + getLane() / kRowPieces;
  }
};

/// One of two warps that gather a linear's input, and its scales. The rows stay
/// the same throughout a tile.
template <typename Spec, typename Shape>
class LinearGatherer {
  using B = Block<Spec>;
  static constexpr int kRowBytes = Spec::kDepth * (Spec::kIsScaled ? 1 : 2);
  /// Whether the registers hold the token of each piece.
  static constexpr bool kHoldsAll = !Spec::kIsScaled && B::kRowBoxes <= 2;

public:
  __forceinline__ LinearGatherer(const typename Shape::Params &params,
                                 const Tile &tile, int firstShare)
      : params(params), share{firstShare},
        boxes(B::countChunks(tile.column) > 0 ? Shape::countRowBoxes(tile)
                                              : 0) {
    int slots[B::kRowBoxes];
    unroll<B::kRowBoxes>([&]<int Box>() {
      slots[Box] = loadSlot(params.gathered.routing, tile.rows, getRow(Box));
    });
    unroll<B::kRowBoxes>([&]<int Box>() {
      lookedUp[Box] = getToken<Spec>(slots[Box]);
      if constexpr (kHoldsAll)
        unroll<kLanePieces>([&]<int I>() {
          tokens[Box][I] = Share::fetchToken(lookedUp[Box], I);
        });
    });
  }

  __forceinline__ void copy(u32 stage, int step) const {
    const RoutedView &input = params.gathered;
    const u32 destination = B::getStage(stage) + share.getBoxOffset();
    const u32 offset = step * kBoxRowBytes + Share::getRowOffset();
    // One comparison finds both dead rows and pieces past the depth.
    const u32 limit = offset < kRowBytes ? kTokenLimit : 0;
    unroll<B::kRowBoxes>([&]<int Box>() {
      if (Box >= boxes)
        return;
      unroll<kLanePieces>([&]<int I>() {
        const int token =
            kHoldsAll ? tokens[Box][I] : Share::fetchToken(lookedUp[Box], I);
        copyPiece<Box, I>(destination,
                          locateToken(input.data + offset, input.stride, token),
                          token, limit);
      });
      if constexpr (Spec::kIsScaled)
        copyScale(B::getScales(stage) + getRow(Box) * sizeof(float),
                  locateScaleOf(lookedUp[Box], step), lookedUp[Box]);
    });
  }

private:
  __forceinline__ int getRow(int box) const {
    return box * kBox + share.getLookedUpRow();
  }

  /// Scales that all tokens share have a row stride of zero.
  __forceinline__ u64 locateScaleOf(int token, int step) const {
    const ScaleView &scales = params.inputScales;
    const u32 block = getBlock<Spec::kA.depthBlock>(step * kBoxCodes);
    return locateToken(scales.data + u64(block) * u32(scales.columnStride),
                       scales.rowStride, token);
  }

  const typename Shape::Params &params;
  const Share share;
  const int boxes;
  int lookedUp[B::kRowBoxes], tokens[B::kRowBoxes][kLanePieces];
};

/// A warp that gathers an operand of a wgrad. Each step has the next 64 rows of
/// the group, and all its boxes have the same ones.
template <typename Spec>
class WgradGatherer {
  using B = Block<Spec>;
  static constexpr int kShares = B::kGatherWarps == 1 ? kBoxShares : 1;
  static constexpr int kFirstBox = Spec::kGathersA ? 0 : B::kRowBoxes;
  static constexpr int kBoxes =
      Spec::kGathersA ? B::kRowBoxes : B::kColumnBoxes;
  /// Slots are loaded a step ahead. Device memory takes longer than that, so
  /// they are brought into L2 this many steps ahead.
  static constexpr int kPrefetchSteps = 4;

public:
  __forceinline__ WgradGatherer(const WgradParams &params, const Tile &tile,
                                int firstShare)
      : view(params.gathered), rows(tile.rows), firstShare(firstShare) {
    const int first = Spec::kGathersA ? tile.row * Spec::kTileRows
                                      : B::getFirstColumn(tile.column);
    const int end =
        Spec::kGathersA
            ? Spec::kRows
            : min(first + B::countChunks(tile.column) * kBox, Spec::kColumns);
    const int offset = first * kBytes<Spec::kType> + Share::getRowOffset();
    source = view.data + offset;
    bytesLeft = end * kBytes<Spec::kType> - offset;
    loadSlots(0);
    unroll<kPrefetchSteps, 1>([&]<int Step>() { prefetchSlots(Step); });
  }

  /// Steps must come in order.
  __forceinline__ void copy(u32 stage, int step) {
    int lookedUp[kShares];
    unroll<kShares>([&]<int S>() { lookedUp[S] = getToken<Spec>(slots[S]); });
    loadSlots(step + 1);
    unroll<kShares>([&]<int S>() {
      const u32 destination =
          B::getStage(stage) + Share{firstShare + S}.getBoxOffset();
      unroll<kLanePieces>([&]<int I>() {
        const int token = Share::fetchToken(lookedUp[S], I);
        const u64 from = locateToken(source, view.stride, token);
        // What lies past the last feature spoils only sums that are not stored.
        unroll<kBoxes>([&]<int Box>() {
          copyPiece<kFirstBox + Box, I, Box * kBoxRowBytes>(
              destination, from, token, kTokenLimit,
              Box * kBoxRowBytes < bytesLeft);
        });
      });
    });
    prefetchSlots(step + kPrefetchSteps);
  }

private:
  __forceinline__ void loadSlots(int step) {
    unroll<kShares>([&]<int S>() {
      slots[S] = loadSlot(view.routing, rows,
                          step * kBox + Share{firstShare + S}.getLookedUpRow());
    });
  }

  __forceinline__ void prefetchSlots(int step) const {
    const int row = step * kBox + getLane() * (kBox / kWarpSize);
    if (firstShare == 0 && row < rows.count)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(
          &slotOfRow(view.routing, rows.getFirst() + row)));
  }

  const RoutedView &view;
  const RaggedRows rows;
  const int firstShare;
  const char *source;
  int bytesLeft;
  int slots[kShares];
};

/// Run by each spare warp that gathers.
template <typename Spec, typename Shape, typename Gatherer, typename Params>
__forceinline__ void gatherTiles(const Params &params, int warp) {
  using B = Block<Spec>;
  TileQueue<Spec> queue;
  typename B::StagePosition position;
  for (Tile tile = queue.pop(); tile.exists(); tile = queue.pop()) {
    Gatherer gatherer(params, tile, B::kLoaderGathers + warp);
    const int steps = Shape::countSteps(tile);
#pragma unroll 1
    for (int step = 0; step < steps + Shape::kStagedSteps; ++step) {
      B::stageEmpty(position.index).wait(position.parity ^ 1);
      if (step < steps)
        gatherer.copy(position.index, step);
      B::stageFull(position.index).arriveAfterCopies();
      position.advance();
    }
  }
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_GATHERER_CUH

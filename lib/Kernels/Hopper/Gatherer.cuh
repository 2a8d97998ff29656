//===- Gatherer.cuh - Copies rows through a routing -------------*- C++ -*-===//
//
// TMA cannot gather, so threads copy such an operand's boxes in *pieces* of 16
// bytes, and swizzle them as TMA would. Eight lanes take one row of a box, so
// an instruction copies a *quad* of four rows. One warp cannot issue them fast
// enough, so each of several takes a *share* of every box's rows.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_GATHERER_CUH
#define MOEFUSE_KERNELS_HOPPER_GATHERER_CUH

#include "Hopper/TileQueue.cuh"
#include "Region.cuh"
#include "Routing/Routing.cuh"

namespace moefuse::device {

constexpr int kPieceBytes = 16, kRowPieces = kBoxRowBytes / kPieceBytes;
constexpr int kQuadRows = kWarpSize / kRowPieces, kSwizzleRows = 8;
/// As unsigned numbers, tokens lie below this and -1 does not.
constexpr u32 kTokenLimit = 1u << 31;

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
template <int Box, int SourceOffset = 0>
__forceinline__ void copyPiece(u32 destination, u64 source, u32 token,
                               u32 limit, bool isWanted = true) {
  asm volatile("{.reg .pred wanted, missing;"
               " setp.ge.u32 missing, %2, %3; setp.ne.b32 wanted, %4, 0;"
               " @wanted cp.async.cg.shared.global.L2::256B"
               " [%0+%5], [%1+%6], 16, missing;}" ::"r"(destination),
               "l"(source), "r"(token), "r"(limit), "r"(int(isWanted)),
               "n"(Box * kBoxBytes), "n"(SourceOffset)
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

/// One warp's `Rows` rows of a box, and their slots.
template <typename Spec, int Rows>
class Share {
  static_assert(Rows % kSwizzleRows == 0);
  static constexpr int kLookUps = divideCeil(Rows, kWarpSize);

public:
  /// Where this lane's pieces lie within their rows in global memory.
  static __forceinline__ int getRowOffset() {
    return getLane() % kRowPieces * kPieceBytes;
  }

  /// The row whose slot this lane holds, of each 32. It is one that this lane's
  /// neighbours copy.
  static __forceinline__ int getOwnRow() {
    return getLane() % kRowPieces * kQuadRows + getLane() / kRowPieces;
  }

  /// Starts to load the slots of `rows` from `first` on, and waits for nothing.
  __forceinline__ void lookUp(const int *routing, const RaggedRows &rows,
                              int first) {
    unroll<kLookUps>([&]<int I>() {
      const int row = first + I * kWarpSize + getOwnRow();
      slots[I] =
          row < rows.count ? slotOfRow(routing, rows.getFirst() + row) : -1;
    });
  }

  /// Is -1 where the slot is, and past the last row.
  __forceinline__ int getOwnToken(int lookUp = 0) const {
    return getTokenOfSlot<Spec::kTopK>(slots[lookUp]);
  }

  /// Calls `body(destination, token)` for this lane's piece of each quad, if
  /// the share begins at `address`.
  template <typename Body>
  __forceinline__ void forEachPiece(u32 address, Body body) const {
    unroll<Rows / kQuadRows>([&]<int Quad>() {
      const int row = Quad * kQuadRows % kSwizzleRows + getLane() / kRowPieces;
      const u32 swizzled =
          row * kBoxRowBytes + (getRowOffset() ^ row * kPieceBytes);
      constexpr int kAbove = Quad * kQuadRows / kSwizzleRows * kSwizzleRows;
      body(address + swizzled + kAbove * kBoxRowBytes,
           __shfl_sync(kAllLanes, getOwnToken(Quad / kRowPieces),
                       Quad % kRowPieces, kRowPieces));
    });
  }

private:
  int slots[kLookUps];
};

/// Gathers a share of a linear's input, and of its scales. The rows stay the
/// same throughout a tile.
template <typename Spec, typename Shape, int Rows>
class LinearGatherer {
  using B = Block<Spec>;
  using BoxShare = Share<Spec, Rows>;
  static constexpr int kRowBytes = Spec::kDepth * (Spec::kIsScaled ? 1 : 2);

public:
  __forceinline__ LinearGatherer(const typename Shape::Params &params,
                                 const Tile &tile, int firstRow)
      : params(params), firstRow(firstRow),
        boxes(B::countChunks(tile.column) > 0 ? Shape::countRowBoxes(tile)
                                              : 0) {
    unroll<B::kRowBoxes>([&]<int Box>() {
      shares[Box].lookUp(params.gathered.routing, tile.rows,
                         Box * kBox + firstRow);
    });
  }

  __forceinline__ void copy(u32 stage, int step) const {
    const RoutedView &input = params.gathered;
    const u32 offset = step * kBoxRowBytes + BoxShare::getRowOffset();
    // One comparison finds both dead rows and pieces past the depth.
    const u32 limit = offset < kRowBytes ? kTokenLimit : 0;
    unroll<B::kRowBoxes>([&]<int Box>() {
      if (Box >= boxes)
        return;
      shares[Box].forEachPiece(B::getStage(stage) + firstRow * kBoxRowBytes,
                               [&](u32 destination, int token) {
                                 copyPiece<Box>(destination,
                                                locateToken(input.data + offset,
                                                            input.stride,
                                                            token),
                                                token, limit);
                               });
      if constexpr (Spec::kIsScaled)
        copyOwnScale(stage, step, Box);
    });
  }

private:
  /// Scales that all tokens have in common have a row stride of zero.
  __forceinline__ void copyOwnScale(u32 stage, int step, int box) const {
    static_assert(Rows == kWarpSize);
    const ScaleView &scales = params.inputScales;
    const u32 block = getBlock<Spec::kA.depthBlock>(step * kBoxCodes);
    const int row = box * kBox + firstRow + BoxShare::getOwnRow();
    const int token = shares[box].getOwnToken();
    copyScale(B::getScales(stage) + row * sizeof(float),
              locateToken(scales.data + u64(block) * u32(scales.columnStride),
                          scales.rowStride, token),
              token);
  }

  const typename Shape::Params &params;
  const int firstRow, boxes;
  BoxShare shares[B::kRowBoxes];
};

/// Gathers a share of a wgrad's operand. Each step has the next 64 rows of the
/// group, and all its boxes have the same ones.
template <typename Spec, int Rows>
class WgradGatherer {
  using B = Block<Spec>;
  using StepShare = Share<Spec, Rows>;
  static constexpr int kFirstBox = Spec::kGathersA ? 0 : B::kRowBoxes;
  static constexpr int kBoxes =
      Spec::kGathersA ? B::kRowBoxes : B::kColumnBoxes;

public:
  __forceinline__ WgradGatherer(const WgradParams &params, const Tile &tile,
                                int firstRow)
      : view(params.gathered), rows(tile.rows), firstRow(firstRow) {
    const int first = Spec::kGathersA ? tile.row * Spec::kTileRows
                                      : B::getFirstColumn(tile.column);
    const int end =
        Spec::kGathersA
            ? Spec::kRows
            : min(first + B::countChunks(tile.column) * kBox, Spec::kColumns);
    const int offset = first * kBytes<Spec::kType> + StepShare::getRowOffset();
    source = view.data + offset;
    bytesLeft = end * kBytes<Spec::kType> - offset;
    share.lookUp(view.routing, rows, firstRow);
  }

  /// Steps must come in order, since each looks up the rows of the next.
  __forceinline__ void copy(u32 stage, int step) {
    share.forEachPiece(B::getStage(stage) + firstRow * kBoxRowBytes,
                       [&](u32 destination, int token) {
                         const u64 from =
                             locateToken(source, view.stride, token);
                         // Past the last feature, stale values spoil only
                         // unstored sums.
                         unroll<kBoxes>([&]<int Box>() {
                           copyPiece<kFirstBox + Box, Box * kBoxRowBytes>(
                               destination, from, token, kTokenLimit,
                               Box * kBoxRowBytes < bytesLeft);
                         });
                       });
    share.lookUp(view.routing, rows, (step + 1) * kBox + firstRow);
  }

private:
  const RoutedView &view;
  const RaggedRows rows;
  const int firstRow;
  const char *source;
  int bytesLeft;
  StepShare share;
};

/// Run by each spare warp that gathers.
template <typename Spec, typename Shape, typename Gatherer, typename Params>
__forceinline__ void gatherTiles(const Params &params, int warp) {
  using B = Block<Spec>;
  TileQueue<Spec> queue;
  typename B::StagePosition position;
  for (Tile tile = queue.pop(); tile.exists(); tile = queue.pop()) {
    Gatherer gatherer(params, tile, B::kLoaderRows + warp * B::kSpareRows);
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

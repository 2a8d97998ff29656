//===- Scales.cuh - The scales that go with an FP8 stage --------*- C++ -*-===//
//
// Each stage has a scale for each row of A, and one for each box or each column
// of B. Whatever the operands' blocks and strides, one spare warp for each
// spreads its scales out to that form. TMA cannot: a group starts at any row,
// and it takes only multiples of 16 bytes.
//
// The tensor cores leave shared memory and L1 little time. So the warp reads a
// *batch* of steps at once, with a team of lanes for each: those scales lie
// side by side, and cost one access. It also takes its issue slots from two
// consumer warps, so dense scales have a path without address arithmetic.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_SCALES_CUH
#define MOEFUSE_KERNELS_HOPPER_SCALES_CUH

#include "Hopper/TileQueue.cuh"
#include "Region.cuh"

namespace moefuse::device {

/// Four scales that move as one.
struct FourScales {
  float values[4];

  static __forceinline__ FourScales load(u32 address) {
    const uint4 bits = loadShared(address);
    return {fromBits(bits.x), fromBits(bits.y), fromBits(bits.z),
            fromBits(bits.w)};
  }

  /// Two pairs of a line, `gap` positions apart.
  template <bool IsDense, typename Line>
  static __forceinline__ FourScales read(const Line &line, int position,
                                         int offset, int gap) {
    const float2 low = line.template readTwo<IsDense>(position, offset);
    const float2 high = line.template readTwo<IsDense>(position, offset + gap);
    return {low.x, low.y, high.x, high.y};
  }

  __forceinline__ void store(u32 address) const {
    asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
                 : "memory");
  }
};

/// An operand's scales at one step, along its free axis. In a dense tensor they
/// lie `DenseStride` bytes apart.
template <ScaledOperand Operand, int DenseStride>
class ScaleLine {
public:
  /// The view's rows run along the free axis, and its columns along the depth.
  /// The line has `count` positions from `first`.
  __forceinline__ ScaleLine(const ScaleView &view, int matrix, int firstBlock,
                            int step, int first, int count)
      : view(view), data(reinterpret_cast<const char *>(
                             locateScale(view, matrix, 0, firstBlock)) +
                         u64(getBlock<Operand.depthBlock>(step * kBoxCodes)) *
                             u32(view.columnStride)),
        first(first), count(count) {}

  __forceinline__ float read(int position) const {
    const u32 block = getBlock<Operand.freeBlock>(first + position);
    return position < count ? load<F32>(data + u64(block) * u32(view.rowStride))
                            : 0;
  }

  /// Whether `readTwo<true>` may read the first `extent` positions.
  __forceinline__ bool isDense(int extent) const {
    if constexpr (Operand.depthBlock < 0 || Operand.freeBlock != 1)
      return false;
    return view.rowStride == DenseStride && extent <= count &&
           (!kIsContiguous || (u64(view.data) | view.matrixStride |
                               view.columnStride | first * 4) %
                                      8 ==
                                  0);
  }

  /// Reads at `position + offset`, which is even, and after it.
  template <bool IsDense>
  __forceinline__ float2 readTwo(u32 position, int offset) const {
    if constexpr (!IsDense)
      return {read(position + offset), read(position + offset + 1)};
    const char *at =
        data + u64(first + position) * DenseStride + offset * DenseStride;
    if constexpr (kIsContiguous)
      return *reinterpret_cast<const float2 *>(at);
    return {load<F32>(at), load<F32>(at + DenseStride)};
  }

private:
  static constexpr bool kIsContiguous = DenseStride == sizeof(float);

  const ScaleView &view;
  const char *data;
  int first, count;
};

// Three kinds of scales. Each says where they begin in a stage, how many lanes
// make a team, and what one of those lanes holds of each *piece*.

template <typename Spec>
struct RowScales {
  static constexpr ScaledOperand kOperand = Spec::kA;
  static constexpr int kOffset = 0, kTeam = 8;
  static constexpr int kPieces = Spec::kTileRows / (4 * kTeam);

  template <typename Source>
  static __forceinline__ bool isDense(const Source &source) {
    return source.getScalesOfA(0).isDense(Spec::kTileRows);
  }

  template <bool IsDense, typename Source>
  static __forceinline__ FourScales read(const Source &source, int step,
                                         int piece, int member) {
    return FourScales::read<IsDense>(source.getScalesOfA(step), member * 4,
                                     piece * kTeam * 4, 2);
  }
};

template <typename Spec>
struct BoxScales {
  static constexpr ScaledOperand kOperand = Spec::kB;
  static constexpr int kOffset = Spec::kTileRows * sizeof(float);
  static constexpr int kTeam = 1, kPieces = 1;

  template <typename Source>
  static constexpr bool isDense(const Source &) {
    return false;
  }

  template <bool IsDense, typename Source>
  static __forceinline__ FourScales read(const Source &source, int step, int,
                                         int) {
    FourScales scales;
    unroll<4>([&]<int Box>() {
      scales.values[Box] = source.getScalesOfB(step, Box).read(0);
    });
    return scales;
  }
};

/// The four of 16 columns that one consumer lane holds lie side by side.
template <typename Spec>
struct ColumnScales {
  static constexpr ScaledOperand kOperand = Spec::kB;
  static constexpr int kOffset = BoxScales<Spec>::kOffset;
  static constexpr int kBoxLanes = kBox / 4;
  /// Finding each column's block takes registers, which leaves fewer for
  /// scales.
  static constexpr int kPieceBoxes = kOperand.freeBlock == 1 ? 1 : 2;
  static constexpr int kTeam = kPieceBoxes * kBoxLanes;
  static constexpr int kPieces = Block<Spec>::kColumnBoxes / kPieceBoxes;

  template <typename Source>
  static __forceinline__ bool isDense(const Source &source) {
    bool all = true;
    unroll<Block<Spec>::kColumnBoxes>(
        [&]<int Box>() { all &= source.getScalesOfB(0, Box).isDense(kBox); });
    return all;
  }

  template <bool IsDense, typename Source>
  static __forceinline__ FourScales read(const Source &source, int step,
                                         int piece, u32 member) {
    const int box = piece * kPieceBoxes + member / kBoxLanes % kPieceBoxes;
    return FourScales::read<IsDense>(
        source.getScalesOfB(step, box),
        member % kBoxLanes / 4 * 16 + member % 4 * 2, 0, 8);
  }
};

template <typename Spec, typename Shape, typename Kind, typename MakeSource>
__forceinline__ void loadScalesOfKind(MakeSource makeSource) {
  using B = Block<Spec>;
  constexpr int kBatch = kWarpSize / Kind::kTeam;
  const int team = getLane() / Kind::kTeam;

  TileQueue<Spec> queue;
  typename B::StagePosition position;
  for (Tile tile = queue.pop(); tile.exists(); tile = queue.pop()) {
    const int steps = Shape::countSteps(tile);
    const auto source = makeSource(tile);
    const bool isDense = Kind::isDense(source);
    FourScales pieces[Kind::kPieces] = {};
#pragma unroll 1
    for (u32 step = 0; step < steps + Shape::kStagedSteps; ++step) {
      int member = getLane() % Kind::kTeam;
      // Hoisted out of the loop, the addresses would outgrow the registers.
      asm volatile("" : "+r"(member));
      auto readBatch = [&]<bool IsDense>() {
        unroll<Kind::kPieces>([&]<int Piece>() {
          pieces[Piece] =
              Kind::template read<IsDense>(source, step + team, Piece, member);
        });
      };
      if (Kind::kOperand.depthBlock < 0
              ? step == 0
              : step % kBatch == 0 && step + team < steps) {
        if (isDense)
          readBatch.template operator()<true>();
        else
          readBatch.template operator()<false>();
      }

      B::stageEmpty(position.index).wait(position.parity ^ 1);
      const u32 scales = B::getScales(position.index) + Kind::kOffset;
      if (step % kBatch == team)
        unroll<Kind::kPieces>([&]<int Piece>() {
          pieces[Piece].store(scales + (Piece * Kind::kTeam + member) *
                                           sizeof(FourScales));
        });
      __syncwarp();
      if (getLane() == 0)
        B::stageFull(position.index).arrive();
      position.advance();
    }
    __syncwarp();
  }
}

/// Run by the two spare warps. `makeSource(tile)` has `getScalesOfA(step)` and
/// `getScalesOfB(step, box)`, which give lines.
template <typename Spec, typename Shape, typename MakeSource>
__forceinline__ void loadScales(int warp, MakeSource makeSource) {
  if (!Spec::kGathersA && warp == 0)
    loadScalesOfKind<Spec, Shape, RowScales<Spec>>(makeSource);
  else if constexpr (Spec::kHasColumnScales)
    loadScalesOfKind<Spec, Shape, ColumnScales<Spec>>(makeSource);
  else
    loadScalesOfKind<Spec, Shape, BoxScales<Spec>>(makeSource);
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_SCALES_CUH

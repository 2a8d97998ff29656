//===- Fragment.cuh - A warp's 16 rows of a box, in registers ---*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_HOPPER_FRAGMENT_CUH
#define MOEFUSE_KERNELS_HOPPER_FRAGMENT_CUH

#include "Hopper/TMA.cuh"

namespace moefuse::device {

constexpr int kWarpRows = 16;
constexpr int kFragmentBytes = kWarpRows * kBoxRowBytes;

/// 16-bit values in the accumulators' layout: word i packs values 2i and 2i+1.
struct Fragment {
  static constexpr int kWords = 16;
  u32 words[kWords];

  /// The row of word `i`, and the first of its two columns.
  static __forceinline__ int getRow(int i) { return getLane() / 4 + i % 2 * 8; }
  static __forceinline__ int getColumn(int i) {
    return i / 2 * 8 + getLane() % 4 * 2;
  }

  __forceinline__ void load(u32 rows) {
#pragma unroll
    for (int i = 0; i < kWords; i += 4)
      asm volatile(
          "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
          : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]),
            "=r"(words[i + 3])
          : "r"(locate(rows, i))
          : "memory");
  }

  __forceinline__ void clearQuarter(int quarter) {
    unroll<4>([&]<int I>() { words[4 * quarter + I] = 0; });
  }

  __forceinline__ void storeQuarter(u32 rows, int quarter) const {
    const int i = 4 * quarter;
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::
            "r"(locate(rows, i)),
        "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
        : "memory");
  }

  __forceinline__ void store(u32 rows) const {
    unroll<4>([&]<int Quarter>() { storeQuarter(rows, Quarter); });
  }

private:
  /// The swizzled 16 bytes that this lane addresses for words i to i+3.
  static __forceinline__ u32 locate(u32 rows, int i) {
    u32 row = getLane() % 16, unit = getLane() / 16 ^ row % 8;
    return (rows + row * kBoxRowBytes + unit * 16) ^ i * 8;
  }
};

/// Half the columns of a box of sums, which in f32 fill as much as a Fragment.
struct WideFragment {
  static constexpr int kColumns = kBox / 2;
  const float *sums;

  __forceinline__ void store(u32 rows) const {
#pragma unroll
    for (int i = 0; i < Fragment::kWords / 2; ++i) {
      u32 row = Fragment::getRow(i), byte = Fragment::getColumn(i) * 4;
      asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(
                       rows + row * kBoxRowBytes + (byte ^ row % 8 * 16)),
                   "f"(sums[2 * i]), "f"(sums[2 * i + 1])
                   : "memory");
    }
  }
};

/// Two lanes that differ in `LaneBit` hold the rows of a 2x2 matrix of words,
/// and afterwards its columns.
template <int LaneBit>
__forceinline__ void transposeWithLanes(u32 &first, u32 &second) {
  bool isHigh = getLane() & LaneBit;
  u32 received = __shfl_xor_sync(kAllLanes, isHigh ? first : second, LaneBit);
  first = isHigh ? received : first;
  second = isHigh ? second : received;
}

/// Converts between two boxes of columns as they lie in memory, where gate and
/// up alternate in blocks of `Interleave`, and a box of gate and a box of up.
/// Halves and blocks of whole boxes need no conversion.
template <int Interleave>
struct PairLayout {
  static constexpr bool kIsMingled = Interleave % kBox != 0;

  static __forceinline__ void split(Fragment *pair) {
    if constexpr (kIsMingled) {
      const Fragment mingled[] = {pair[0], pair[1]};
#pragma unroll
      for (int i = 0; i < Fragment::kWords; ++i) {
        u32 &gate = pair[0].words[i], &up = pair[1].words[i];
        gate = getWord(mingled, i, false);
        up = getWord(mingled, i, true);
        if constexpr (Interleave <= 4)
          transposeWithLanes<2>(gate, up);
        if constexpr (Interleave <= 2)
          transposeWithLanes<1>(gate, up);
        if constexpr (Interleave == 1)
          transposeWithHalves(gate, up);
      }
    }
  }

  static __forceinline__ void merge(Fragment *pair) {
    if constexpr (kIsMingled) {
      Fragment apart[] = {pair[0], pair[1]};
#pragma unroll
      for (int i = 0; i < Fragment::kWords; ++i) {
        u32 &gate = apart[0].words[i], &up = apart[1].words[i];
        if constexpr (Interleave == 1)
          transposeWithHalves(gate, up);
        if constexpr (Interleave <= 2)
          transposeWithLanes<1>(gate, up);
        if constexpr (Interleave <= 4)
          transposeWithLanes<2>(gate, up);
        getWord(pair, i, false) = gate;
        getWord(pair, i, true) = up;
      }
    }
  }

private:
  /// The word of the mingled boxes that becomes word `i` of gate or up. Blocks
  /// of 8 or more columns only rename registers.
  template <typename F>
  static __forceinline__ auto &getWord(F *mingled, int i, bool isUp) {
    constexpr int kRun = Interleave < 8 ? 2 : Interleave / 4;
    int index = i + (i / kRun + isUp) * kRun;
    return mingled[index / Fragment::kWords].words[index % Fragment::kWords];
  }

  // Within 16 columns, the bits of a column's index say in which of two words,
  // which of four lanes and which half of a word it lies. Smaller blocks rotate
  // those bits, by swapping the first with each of the others in turn.

  static __forceinline__ void transposeWithHalves(u32 &first, u32 &second) {
    u32 lows = __byte_perm(first, second, 0x5410);
    second = __byte_perm(first, second, 0x7632);
    first = lows;
  }
};

/// Sends a warp's fragments to global memory through a ring of buffers of its
/// own, so that no warp ever waits for another.
template <int Buffers>
class FragmentWriter {
public:
  /// The buffers are aligned to 1024 bytes.
  explicit __forceinline__ FragmentWriter(u32 buffers)
      : first(buffers), buffer(buffers) {}

  /// Waits until the warp may fill `getBuffer`.
  __forceinline__ void open() const {
    awaitStoreSources<Buffers - 1>();
    __syncwarp();
  }

  __forceinline__ u32 getBuffer() const { return buffer; }

  template <bool Accumulate = false>
  __forceinline__ void send(const TensorMap &map, Coordinates at) {
    fenceForTMA();
    __syncwarp();
    if (electLane()) {
      (Accumulate ? addBox : storeBox)(map, at, buffer);
      commitStores();
    }
    buffer =
        first + (buffer - first + kFragmentBytes) % (Buffers * kFragmentBytes);
  }

  template <bool Accumulate = false, typename AnyFragment>
  __forceinline__ void write(const AnyFragment &fragment, const TensorMap &map,
                             Coordinates at) {
    open();
    fragment.store(buffer);
    send<Accumulate>(map, at);
  }

  /// Writes the first `count` of some boxes that lie side by side. They share
  /// one fence and one commit, each of which stalls the warp for over 100
  /// cycles. A writer uses either this or the ring.
  template <bool Accumulate = false, int Boxes>
  __forceinline__ void writeAll(const Fragment (&fragments)[Boxes], int count,
                                const TensorMap &map, Coordinates at) const {
    static_assert(Boxes <= Buffers);
    awaitStoreSources<0>();
    __syncwarp();
    unroll<Boxes>(
        [&]<int I>() { fragments[I].store(first + I * kFragmentBytes); });
    fenceForTMA();
    __syncwarp();
    if (electLane()) {
      unroll<Boxes>([&]<int I>() {
        if (I < count)
          (Accumulate ? addBox : storeBox)(map,
                                           {at.x + I * kBox, at.y, at.z, at.w},
                                           first + I * kFragmentBytes);
      });
      commitStores();
    }
  }

private:
  const u32 first;
  u32 buffer;
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_FRAGMENT_CUH

//===- LinearEpilogue.cuh - From a linear's sums to its results -*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_HOPPER_LINEAREPILOGUE_CUH
#define MOEFUSE_KERNELS_HOPPER_LINEAREPILOGUE_CUH

#include "Hopper/LinearShape.cuh"
#include "Hopper/Mainloop.cuh"
#include "Hopper/NarrowBlock.cuh"
#include "RowSums.cuh"
#include "SumScale.cuh"

namespace moefuse::device {

/// One warp's epilogue, as Consumer.cuh drives it. The IR rounds a linear's
/// result, so `capture` may halve the sums' registers without changing a bit.
template <typename Spec>
class LinearEpilogue {
  using B = Block<Spec>;
  using Shape = LinearShape<Spec>;
  using Pairs = PairLayout<Spec::kInterleave>;
  static constexpr Type kType = Spec::kType;
  static constexpr int kPlanes = Spec::kPlaneCount;
  static constexpr int kProducts = Spec::kSlots[0].isPair() ? 1 : kPlanes;
  static constexpr int kRowBoxes = B::kGroupRowBoxes;
  static constexpr int kInputs = Spec::kInputs, kSlots = Shape::kSlots;
  /// For each box of rows of each chunk, the *pieces* of the work are to write
  /// each kept plane, and then to run the region on each quarter.
  static constexpr int kKeptPlanes =
      Spec::kPlanes[kPlanes - 1].isKept ? kPlanes : Spec::kPlanes[0].isKept;
  static constexpr int kBoxPieces = kKeptPlanes + (Spec::kResults > 0 ? 4 : 0);
  static constexpr int kPieces = Shape::kChunks * kRowBoxes * kBoxPieces;
  /// There is nothing but the products to store, and buffers for all of them.
  static constexpr bool kWritesAtOnce =
      Spec::kIsScaled && Spec::kResults == 0 && kPlanes == 1 &&
      Shape::kStaged == 0 && kPieces <= Spec::kWriterBuffers;

public:
  __forceinline__ LinearEpilogue(const typename Shape::Params &params, int warp,
                                 int firstRowBox)
      : params(params), writer(B::getWriter(warp)),
        firstRow(firstRowBox * kBox + warp % kGroupWarps * kWarpRows) {}

  /// Takes on a tile, and starts to load its small operands.
  __forceinline__ void prepare(const Tile &next) {
    tile = next;
    unroll<kPlanes>([&]<int P>() { loadBias<P>(); });
    unroll<kProducts>([&]<int P>() {
      sumScales[P].load(params.inputGlobalScales, params.weightGlobalScales[P],
                        tile.group);
    });
    unroll<kSlots>([&]<int S>() {
      constexpr Role kRole = Spec::kSlots[S].role;
      constexpr Type kValueType = Spec::kSlots[S].type;
      if constexpr (Spec::kSlots[S].scaling == Scaling::Given)
        rowValues[S][0][0] = *params.slots[S].givenScale;
      if constexpr (!Spec::kSlots[S].isMatrix())
        forEachRow([&](int box, int half, int row) {
          float &value = rowValues[S][box][half];
          if constexpr (S >= kInputs)
            value = 0;
          else if constexpr (kRole == Role::Row)
            value = fetchRowValue<kValueType>(params.slots[S].view, row);
          else
            value = fetch<kValueType>(
                getAddress<kValueType>(params.slots[S].view, 0, tile.group));
        });
    });
  }

  /// Takes the place of `capture` for a warp with no share of the tile. It
  /// frees the registers of the last tile's products.
  __forceinline__ void discard() {
    unroll<kRowBoxes * B::kColumnBoxes>(
        [&]<int I>() { products[I % kRowBoxes][I / kRowBoxes] = {}; });
  }

  /// Scales the first `Rows` by `Columns` boxes, adds the bias, and rounds.
  template <int Rows, int Columns>
  __forceinline__ void capture(const TileSums<Spec> &sums) {
    discard();
    widenRowValues();
    unroll<Columns>([&]<int C>() {
      constexpr bool kHasBias = Spec::kPlanes[C % kPlanes].hasBias;
      constexpr bool kHasScale = Spec::kPlanes[C % kPlanes].hasBiasScale;
#pragma unroll
      for (int i = 0; i < Fragment::kWords; i += 2) {
        u32 biases = 0;
        if constexpr (kHasBias)
          biases = __shfl_sync(kAllLanes, bias[C], Fragment::getColumn(i) / 2);
#pragma unroll
        for (int row = 0; row < 2 * Rows; ++row) {
          const int box = row / 2, half = row % 2;
          auto finish = [&](int k) {
            float sum = sumScales[C % kProducts].apply(
                sums[box][C][2 * (i + half) + k]);
            if constexpr (kHasScale)
              return fmaf(biasScale[C % kPlanes][box][half],
                          unpack<kType>(biases, k), sum);
            else if constexpr (kHasBias)
              return sum + unpack<kType>(biases, k);
            else
              return sum;
          };
          products[box][C].words[i + half] = pack<kType>(finish(0), finish(1));
        }
      }
    });
  }

  /// Runs everything that is left for the captured tile.
  __forceinline__ void run(typename B::StagePosition &position) {
    if constexpr (kWritesAtOnce)
      return writeProducts();
    // This also ends the life of the last tile's values before the mainloop.
    unroll<kSlots * kRowBoxes>([&]<int I>() {
      peaks[I % kSlots][I / kSlots] = {};
      leftHalves[I % kSlots][I / kSlots] = {};
    });
    unroll<Shape::kChunks * kRowBoxes>([&]<int I>() {
      if constexpr (Shape::kStaged > 0)
        loadStaged<I % kRowBoxes>(position);
      if (isLive(I % kRowBoxes, I / kRowBoxes))
        unroll<(I + 1) * kBoxPieces, I * kBoxPieces>(
            [&]<int P>() { runPiece<P>(); });
    });
    storeRowSums();
    storeMaxima();
  }

  /// The same work in slices, which are run in order.
  static constexpr int kSlices = least(kPieces, Shape::kSteps);

  template <int Slice>
  __forceinline__ void runSlice() {
    unroll<(Slice + 1) * kPieces / kSlices, Slice * kPieces / kSlices>(
        [&]<int P>() { runPiece<P>(); });
    if constexpr (Slice == kSlices - 1)
      storeRowSums();
  }

private:
  /// Calls `body(box, half, row)` for the rows of the tile that this thread
  /// holds.
  template <typename Body>
  __forceinline__ void forEachRow(Body &&body) const {
#pragma unroll
    for (int i = 0; i < 2 * kRowBoxes; ++i)
      body(i / 2, i % 2, getRow(i / 2, i % 2));
  }

  __forceinline__ int getRow(int box, int half) const {
    return firstRow + box * kBox + Fragment::getRow(half);
  }

  __forceinline__ int getAbsoluteRow(int row) const {
    return tile.rows.end - tile.rows.count + row;
  }

  /// Gives a value's bits as they are stored. Converting them would wait for
  /// the load, so that is left until the sums are complete.
  template <Type T>
  static __forceinline__ float fetch(const char *address) {
    if constexpr (T == F32)
      return load<F32>(address);
    return __uint_as_float(*reinterpret_cast<const u16 *>(address));
  }

  template <Type T>
  __forceinline__ float fetchRowValue(View view, int row) const {
    if (row >= tile.rows.count)
      return 0;
    return fetch<T>(getAddress<T>(view, 0, getAbsoluteRow(row)));
  }

  template <Type T>
  static __forceinline__ void widen(float &fetched) {
    if constexpr (T != F32)
      fetched = unpack<T>(__float_as_uint(fetched), false);
  }

  __forceinline__ void widenRowValues() {
    forEachRow([&](int box, int half, int) {
      unroll<kInputs>([&]<int S>() {
        if constexpr (!Spec::kSlots[S].isMatrix())
          widen<Spec::kSlots[S].type>(rowValues[S][box][half]);
      });
      unroll<kPlanes>([&]<int P>() {
        if constexpr (Spec::kPlanes[P].hasBiasScale)
          widen<Spec::kPlanes[P].biasScaleType>(biasScale[P][box][half]);
      });
    });
  }

  /// Each lane holds two columns of each box.
  template <int P>
  __forceinline__ void loadBias() {
    constexpr Plane kPlane = Spec::kPlanes[P];
    if constexpr (kPlane.hasBias) {
#pragma unroll
      for (int chunk = 0; chunk < Shape::kChunks; ++chunk) {
        int column = Shape::template getColumn<P>(tile, chunk) + 2 * getLane();
        bias[chunk * kPlanes + P] =
            column < Shape::template kExtent<P>
                ? *reinterpret_cast<const u32 *>(
                      getAddress<kType>(params.bias[P], tile.group, column))
                : 0;
      }
    }
    if constexpr (kPlane.hasBiasScale)
      forEachRow([&](int box, int half, int row) {
        biasScale[P][box][half] = fetchRowValue<Spec::kPlanes[P].biasScaleType>(
            params.biasScale[P], row);
      });
  }

  __forceinline__ bool isLive(int box, int chunk) const {
    return firstRow + box * kBox < tile.rows.count &&
           chunk < Shape::countChunks(tile);
  }

  /// All of a chunk's boxes of rows come in one stage.
  template <int Box>
  __forceinline__ void loadStaged(typename B::StagePosition &position) {
    if constexpr (Box == 0)
      B::stageFull(position.index).wait(position.parity);
    const u32 rows =
        B::getStage(position.index) + (firstRow + Box * kBox) * kBoxRowBytes;
    unroll<kInputs, kPlanes>([&]<int S>() {
      if constexpr (Spec::kSlots[S].isMatrix()) {
        constexpr int kIndex = Shape::countStagedBefore(S);
        values[S].load(rows + kIndex * B::kRowBoxes * kBoxBytes);
      }
    });
    if constexpr (Box == kRowBoxes - 1) {
      fenceForTMA();
      __syncwarp();
      B::releaseStage(position.index);
      position.advance();
    }
  }

  template <int S>
  __forceinline__ Coordinates locate(int box, int chunk) const {
    // Slices never branch: the stores of a box that does not exist are clipped.
    const RaggedRows rows = {tile.rows.end,
                             isLive(box, chunk) ? tile.rows.count : 0};
    return locateRagged(rows, firstRow + box * kBox,
                        Shape::template getColumn<S>(tile, chunk));
  }

  __forceinline__ void writeProducts() {
    if (isLive(0, 0))
      writer.writeAll(products[0], Shape::countChunks(tile),
                      params.slots[0].map,
                      locateRagged(tile.rows, firstRow,
                                   Shape::template getColumn<0>(tile, 0)));
  }

  template <int Piece>
  __forceinline__ void runPiece() {
    constexpr int kRowBox = Piece / kBoxPieces % kRowBoxes;
    constexpr int kChunk = Piece / kBoxPieces / kRowBoxes;
    constexpr int kPlane = Piece % kBoxPieces;
    if constexpr (kPlane >= kKeptPlanes)
      runQuarter<kRowBox, kChunk, kPlane - kKeptPlanes>();
    else if constexpr (Spec::kPlanes[kPlane].isKept)
      writer.write(products[kRowBox][kChunk * kPlanes + kPlane],
                   params.slots[kPlane].map, locate<kPlane>(kRowBox, kChunk));
  }

  template <int Box, int Chunk, int Quarter>
  __forceinline__ void runQuarter() {
    if constexpr (Quarter == 0) {
      unroll<kPlanes>(
          [&]<int P>() { values[P] = products[Box][Chunk * kPlanes + P]; });
      unroll<kInputs>([&]<int S>() {
        if constexpr (Spec::kSlots[S].role == Role::Gate)
          Pairs::split(values + S);
      });
    }
    // Left alone, ptxas works on all four quarters at once, and with several
    // results, or one that it cannot stream, it spills. A branch on a width
    // that it cannot know prevents that.
    constexpr Slot kFirst = Spec::kSlots[kInputs];
    const bool isSkipped =
        (Spec::kResults > 1 ||
         (kFirst.isQuantized() && !kFirst.hasNarrowCodes())) &&
        Shape::getGridColumn(tile, Chunk) + Quarter * kBox / 4 >= params.width;
    if (isSkipped)
      unroll<kSlots, kInputs>(
          [&]<int S>() { values[S].clearQuarter(Quarter); });
    else
      unroll<4>([&]<int I>() { applyRegion(Box, Chunk, 4 * Quarter + I); });

    // The first result leaves the registers as it is made. That also keeps the
    // compiler from sinking the work of all four quarters into the last.
    constexpr bool kStreams =
        kFirst.role == Role::Each && !kFirst.isQuantized();
    if constexpr (kStreams) {
      if constexpr (Quarter == 0)
        writer.open();
      values[kInputs].storeQuarter(writer.getBuffer(), Quarter);
      if constexpr (Quarter == 3)
        writer.send(params.slots[kInputs].map, locate<kInputs>(Box, Chunk));
    }
    unroll<kSlots, kInputs>([&]<int S>() {
      if constexpr (Quarter % 2 == 1 && Spec::kSlots[S].hasNarrowCodes())
        writeNarrowBlock<S>(Box, Chunk, Quarter / 2);
    });
    if constexpr (Quarter == 3)
      unroll<kSlots, kInputs + kStreams>([&]<int S>() {
        constexpr Slot kSlot = Spec::kSlots[S];
        if constexpr (kSlot.isPlainMatrix()) {
          if constexpr (kSlot.role == Role::Gate)
            Pairs::merge(values + S);
          writer.write(values[S], params.slots[S].map, locate<S>(Box, Chunk));
        } else if constexpr (kSlot.isQuantized() && !kSlot.hasNarrowCodes() &&
                             kSlot.scaling != Scaling::MaximaOnly) {
          if constexpr (Chunk % 2 == 0)
            leftHalves[S][Box] = values[S];
          else
            writeCodes<S>(Box, Chunk - 1);
        }
      });
  }

  /// Quantizes the block that is made of `chunk` and the next.
  template <int S>
  __forceinline__ void writeCodes(int box, int chunk) {
    using Codes = CodeFragment<Spec::kSlots[S]>;
    const auto &slot = params.slots[S];
    Codes codes = {leftHalves[S][box], values[S]};
    if constexpr (Spec::kSlots[S].scaling == Scaling::Given) {
      codes.encoders[0] = codes.encoders[1] =
          Codes::Encoder::fromScale(rowValues[S][0][0]);
    } else {
      peaks[S][box].finish([&](int half, float maximum) {
        codes.encoders[half] = Codes::Encoder::fromMaximum(maximum);
        const int row = getRow(box, half);
        if (getLane() % 4 == 0 && row < tile.rows.count)
          *locateScale(slot.scales, 0, getAbsoluteRow(row),
                       Shape::getGridColumn(tile, chunk) / kBoxCodes) =
              codes.encoders[half].getScale();
      });
      peaks[S][box] = {};
    }
    writer.write(codes, slot.map, locate<S>(box, chunk));
  }

  template <int S>
  __forceinline__ void writeNarrowBlock(int box, int chunk, int index) const {
    using Codes = NarrowBlock<Spec::kSlots[S]>;
    const int first =
        Shape::getGridColumn(tile, chunk) + index * Codes::kColumns;
    u32 words[Codes::kWords];
    unroll<Codes::kWords>([&]<int I>() {
      const bool isInside = Spec::kWidth % Codes::kColumns == 0 ||
                            first + I / 2 * 8 < Spec::kWidth;
      words[I] = isInside ? values[S].words[index * Codes::kWords + I] : 0;
    });
    const Codes codes(words);
    const int row = getRow(box, Codes::getHalf()),
              column = first + Codes::getColumn();
    if (row < tile.rows.count && chunk < Shape::countChunks(tile) &&
        column < Spec::kWidth)
      codes.store(params.slots[S].view, params.slots[S].scales,
                  getAbsoluteRow(row), column);
  }

  __forceinline__ void applyRegion(int box, int chunk, int word) {
    float points[2][kSlots];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      unroll<kInputs>([&]<int S>() {
        if constexpr (Spec::kSlots[S].isMatrix())
          points[k][S] = unpack<kType>(values[S].words[word], k);
        else
          points[k][S] = rowValues[S][box][word % 2];
      });
      Spec::apply(points[k], points[k] + kInputs);
    }
    // The width is a multiple of 8, so all lanes agree.
    const bool isInside =
        chunk < Shape::countChunks(tile) &&
        (Spec::kWidth == B::getFirstColumn(Spec::kColumnTiles) ||
         Shape::getGridColumn(tile, chunk) + word / 2 * 8 < Spec::kWidth);
    unroll<kSlots, kInputs>([&]<int S>() {
      if constexpr (Spec::kSlots[S].isMatrix())
        values[S].words[word] = pack<kType>(points[0][S], points[1][S]);
      else if (isInside)
        rowValues[S][box][word % 2] += points[0][S] + points[1][S];
      constexpr Slot kSlot = Spec::kSlots[S];
      if constexpr (kSlot.isQuantized() && !kSlot.hasNarrowCodes()) {
        u32 both = values[S].words[word];
        if constexpr (kSlot.format.hasGlobalScale())
          both = hideInfinities<kType>(both);
        peaks[S][box].add(word % 2, isInside ? both : 0);
      }
    });
  }

  __forceinline__ void storeRowSums() {
    unroll<kSlots, kInputs>([&]<int S>() {
      if constexpr (Spec::kSlots[S].role == Role::Row)
        forEachRow([&](int box, int half, int row) {
          float sum = sumAcrossLanes<4>(rowValues[S][box][half]);
          if (getLane() % 4 == 0 && row < tile.rows.count &&
              tile.column < Spec::kColumnTiles)
            getRowShares<Spec, S>(params.scratch, params.rows,
                                  tile.column)[getAbsoluteRow(row)] = sum;
        });
    });
  }

  __forceinline__ void storeMaxima() {
    unroll<kSlots, kInputs>([&]<int S>() {
      if constexpr (Spec::kSlots[S].scaling == Scaling::MaximaOnly) {
        // Two-level maxima are by group. If there is only one, their stride is
        // 0.
        constexpr Format kFormat = Spec::kSlots[S].format;
        constexpr bool kIsPerGroup = kFormat.hasGlobalScale();
        constexpr bool kIsPerRow = !kIsPerGroup && kFormat.blockRows == 1;
        const ScaleView &maxima = params.slots[S].scales;
        float largest = 0;
        unroll<kRowBoxes>([&]<int Box>() {
          peaks[S][Box].finish([&](int half, float maximum) {
            const int row = getRow(Box, half);
            if (row >= tile.rows.count)
              return;
            largest = fmaxf(largest, maximum);
            if (kIsPerRow && getLane() % 4 == 0)
              raiseMaximum(locateScale(maxima, 0, getAbsoluteRow(row), 0),
                           maximum);
          });
        });
        if constexpr (!kIsPerRow) {
          const u32 bits =
              __reduce_max_sync(kAllLanes, __float_as_uint(largest));
          if (getLane() == 0 && bits != 0)
            raiseMaximum(
                locateScale(maxima, 0, kIsPerGroup ? tile.group : 0, 0),
                __uint_as_float(bits));
        }
      }
    });
  }

  const typename Shape::Params &params;
  typename B::Writer writer;
  /// This warp's first row within a tile.
  const int firstRow;

  Tile tile = {};
  Fragment products[kRowBoxes][B::kColumnBoxes];
  /// The box in hand, for each slot that is a matrix.
  Fragment values[kSlots];
  // Only the entries that the spec calls for take registers.
  SumScale<Spec> sumScales[kProducts];
  u32 bias[B::kColumnBoxes];
  float biasScale[kPlanes][kRowBoxes][2];
  /// For each slot that is no matrix, its value or running sum in each row. For
  /// a quantized one, its static scale.
  float rowValues[kSlots][kRowBoxes][2];
  /// For each quantized slot: the maxima so far, and its block's first chunk.
  RowPeaks<kType> peaks[kSlots][kRowBoxes];
  Fragment leftHalves[kSlots][kRowBoxes];
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_LINEAREPILOGUE_CUH

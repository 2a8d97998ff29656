//===- ScaledMainloop.cuh - Multiplies stages of FP8 codes ------*- C++ -*-===//
//
// The FP8 tensor cores add with fewer bits than f32, and the scales change from
// stage to stage. So each stage is multiplied into partial sums, which are then
// *promoted*: scaled, and added to the totals in f32. The registers hold the
// partial sums of two boxes, so a stage takes up to two *passes*.
//
// While one warpgroup promotes, the other has the tensor cores. That keeps them
// busy only if no more than one FMA for each sum lies between a warpgroup's
// passes. All else happens while a pass is running.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_SCALEDMAINLOOP_CUH
#define MOEFUSE_KERNELS_HOPPER_SCALEDMAINLOOP_CUH

#include "Hopper/Mainloop.cuh"
#include "Hopper/Scales.cuh"

namespace moefuse::device {

/// With a scale for each row and each column, the one FMA takes the column's.
/// The row's is then the *unit* in which the row's totals are kept.
class RowUnit {
public:
  __forceinline__ void advance(float scale) {
    // A unit far below an earlier one would make the totals overflow. The gap
    // is wide, since a block of zeros may have the scale 1.
    smallest = fmaxf(smallest, fabsf(scale) * 0x1p-64f);
    previous = current;
    current = copysignf(maximum(fabsf(scale), smallest), scale);
  }

  __forceinline__ float get() const { return current; }

  /// Converts a total from the unit before.
  __forceinline__ float getRatio() const {
    return previous * FastMath::reciprocal(current);
  }

private:
  float previous = 0, current = 0, smallest = 0x1p-126f;
};

/// Multiplies a warpgroup's box of rows by the first `Columns` boxes of B.
template <typename Spec, typename Shape, int Columns>
class ScaledMainloop {
  using B = Block<Spec>;
  static constexpr int kPassBoxes = 2, kPasses = Columns / kPassBoxes;
  static_assert(!Spec::kPingPong && B::kGroupRowBoxes == 1 &&
                Columns % kPassBoxes == 0);
  /// Column scales that never change can wait until the sums are complete.
  static constexpr bool kHasFinalScales =
      Spec::kHasColumnScales && Spec::kB.depthBlock < 0;
  static constexpr bool kPromotesByColumn =
      Spec::kHasColumnScales && !kHasFinalScales;
  /// A *run* is the eight sums that a thread holds of 16 columns.
  static constexpr int kBoxRuns = 4, kPassRuns = kPassBoxes * kBoxRuns;

public:
  /// The sums start at zero.
  __forceinline__ ScaledMainloop(TileSums<Spec> &sums,
                                 typename B::StagePosition &position,
                                 int rowBox, int groupRows)
      : sums(sums[0]), position(position), rowBox(rowBox), rowsLeft(groupRows) {
  }

  __forceinline__ void run(int steps) {
    open();
#pragma unroll 1
    for (int left = steps - 1; left >= 0; --left) {
      const u32 stage = position.index;
      position.advance();
      unroll<kPasses>([&]<int Pass>() {
        start(Pass);
        if constexpr (kPromotesByColumn)
          promoteByColumn<Pass>(stage, left == steps - 1, left == 0);
        else
          promoteByRow<Pass>(stage, left == 0);
        unroll<kPassBoxes>([&]<int I>() { pin(sums[Pass * kPassBoxes + I]); });
      });
      rowsLeft -= kBoxCodes;
      if constexpr (kHasFinalScales)
        if (left == 0)
          applyFinalScales(stage);
      if constexpr (Spec::kHasColumnScales)
        release(stage);
    }
    if constexpr (kPromotesByColumn)
      scaleRows<0, Columns>(units[0].get(), units[1].get());
  }

private:
  /// Waits for the next stage, and reads what its passes need to start.
  __forceinline__ void open() {
    const u32 stage = B::getStage(position.index);
    a = Operand<Major::K>::at(stage + rowBox * kBoxBytes);
    b = Operand<Major::K>::at(stage + B::kRowBoxes * kBoxBytes);
    B::awaitOperands(position);
    if constexpr (kPromotesByColumn)
      loadRowScales(position.index);
  }

  __forceinline__ void loadRowScales(u32 stage) {
    const u32 scales = B::getScales(stage);
    const int firstRow = rowBox * kBox +
                         threadIdx.x / kWarpSize % kGroupWarps * kWarpRows +
                         Fragment::getRow(0);
    unroll<2>([&]<int Half>() {
      rowScales[Half] =
          loadSharedFloat(scales + (firstRow + Half * 8) * sizeof(float));
    });
  }

  __forceinline__ void start(int pass) {
    // A group's last panel is padded with zeros.
    if (Shape::kHasRaggedDepth && rowsLeft <= kBoxCodes / 2)
      startSlices<kBoxSlices / 2>(pass);
    else
      startSlices<kBoxSlices>(pass);
  }

  template <int Slices>
  __forceinline__ void startSlices(int pass) {
    beginMMABatch();
    unroll<Slices>([&]<int Slice>() {
      startFP8MMA<Spec::kA.element, Spec::kB.element, (Slice > 0)>(
          partial, a.describe(0, Slice), b.describe(pass * kPassBoxes, Slice));
    });
    commitMMABatch();
  }

  /// After this the partial sums may be read.
  __forceinline__ void finish(int pass, bool isLastStep) {
    if (pass == kPasses - 1 && !isLastStep)
      open();
    awaitMMABatches<0>();
    unroll<kPassBoxes>([&]<int I>() { pin(partial[I]); });
  }

  template <int Pass>
  __forceinline__ void promoteByRow(u32 stage, bool isLastStep) {
    constexpr int kFirst = Pass * kPassBoxes;
    // The last pass is busy with opening the next stage, and the first is not.
    if constexpr (Pass == 0) {
      loadRowScales(stage);
      if constexpr (!Spec::kHasColumnScales)
        boxScales =
            FourScales::load(B::getScales(stage) + BoxScales<Spec>::kOffset);
    }
    float factors[kPassBoxes][2];
    unroll<2 * kPassBoxes>([&]<int I>() {
      factors[I / 2][I % 2] =
          rowScales[I % 2] *
          (Spec::kHasColumnScales ? 1 : boxScales.values[kFirst + I / 2]);
    });
    finish(Pass, isLastStep);
    if constexpr (Pass == kPasses - 1 && !Spec::kHasColumnScales)
      release(stage);
    forEachSum<0, kPassRuns>([&](int box, int i, int half, int) {
      float &total = sums[kFirst + box][i];
      total = fmaf(factors[box][half], partial[box][i], total);
    });
  }

  template <int Pass>
  __forceinline__ void promoteByColumn(u32 stage, bool isFirstStep,
                                       bool isLastStep) {
    constexpr int kFirst = Pass * kPassBoxes;
    // Shared memory is slow beside the tensor cores, so as many scales as the
    // registers hold are read before the wait.
    FourScales scales[kPassRuns];
    auto load = [&]<int Run>() {
      scales[Run] = loadRunScales(stage, Pass * kPassRuns + Run);
    };
    unroll<kPassRuns / 2>(load);
    if constexpr (Pass == 0)
      unroll<2>([&]<int Half>() { units[Half].advance(rowScales[Half]); });
    // The branch also keeps ptxas from moving this work past the wait.
    if (!isFirstStep) {
      if constexpr (Pass == 0)
        unroll<2>([&]<int Half>() { ratios[Half] = units[Half].getRatio(); });
      scaleRows<kFirst, kFirst + kPassBoxes>(ratios[0], ratios[1]);
    }

    finish(Pass, isLastStep);
    unroll<kPassRuns>([&]<int Run>() {
      if constexpr (Run >= kPassRuns / 2)
        load.template operator()<Run>();
      forEachSum<Run, Run + 1>([&](int box, int i, int, int column) {
        float &total = sums[kFirst + box][i];
        total = fmaf(scales[Run].values[column], partial[box][i], total);
      });
    });
  }

  template <int FirstBox, int EndBox>
  __forceinline__ void scaleRows(float upper, float lower) {
    forEachSum<FirstBox * kBoxRuns, EndBox * kBoxRuns>(
        [&](int box, int i, int half, int) {
          sums[box][i] *= half ? lower : upper;
        });
    unroll<EndBox, FirstBox>([&]<int Box>() { pin(sums[Box]); });
  }

  __forceinline__ void applyFinalScales(u32 stage) {
    unroll<Columns * kBoxRuns>([&]<int Run>() {
      const FourScales scales = loadRunScales(stage, Run);
      forEachSum<Run, Run + 1>([&](int box, int i, int, int column) {
        sums[box][i] *= scales.values[column];
      });
    });
  }

  /// Calls `body(box, i, half, column)` for sum i of a box, which lies in one
  /// of its run's two rows and four columns.
  template <int FirstRun, int EndRun, typename Body>
  static __forceinline__ void forEachSum(Body &&body) {
#pragma unroll
    for (int i = 8 * FirstRun; i < 8 * EndRun; ++i)
      body(i / (8 * kBoxRuns), i % (8 * kBoxRuns), i / 2 % 2,
           i / 4 % 2 * 2 + i % 2);
  }

  static __forceinline__ FourScales loadRunScales(u32 stage, int run) {
    return FourScales::load(B::getScales(stage) + ColumnScales<Spec>::kOffset +
                            (run * 4 + getLane() % 4) * sizeof(FourScales));
  }

  static __forceinline__ void release(u32 stage) {
    __syncwarp();
    B::releaseStage(stage);
  }

  BoxSums (&sums)[B::kColumnBoxes];
  typename B::StagePosition &position;
  const int rowBox;
  /// The rows yet to be summed, if those are the contracted axis.
  int rowsLeft;

  // Of the stage that is open.
  Operand<Major::K> a, b;
  float rowScales[2];
  FourScales boxScales;

  RowUnit units[2];
  float ratios[2] = {};
  BoxSums partial[kPassBoxes] = {};
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_SCALEDMAINLOOP_CUH

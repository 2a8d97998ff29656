//===- Activation.cuh - A region as a kernel of its own ---------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_ACTIVATION_CUH
#define MOEFUSE_KERNELS_ACTIVATION_CUH

#include "Gaps.cuh"
#include "Points.cuh"

namespace moefuse::device {

/// The sum of `value` over each aligned run of `Threads` threads, in a fixed
/// order. The whole block takes part.
template <int Threads>
__forceinline__ float sumAcrossThreads(float value) {
  if constexpr (Threads <= kWarpSize)
    return sumAcrossLanes<Threads>(value);
  __shared__ float warpSums[kBlockThreads / kWarpSize];
  value = sumAcrossLanes<kWarpSize>(value);
  if (getLane() == 0)
    warpSums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  float sum = 0;
  for (int warp = 0; warp < Threads / kWarpSize; ++warp)
    sum += warpSums[threadIdx.x / Threads * (Threads / kWarpSize) + warp];
  __syncthreads();
  return sum;
}

/// Runs one row on a team of Spec::kRowThreads threads. Rows from `liveRows` on
/// become zero, and those from `rows` on are left alone. The whole block takes
/// part.
template <typename Spec, int Slots, typename GetGroup>
__forceinline__ void runRow(const ActivationParams<Slots> &params, int row,
                            int liveRows, int rows, GetGroup getGroup) {
  constexpr int kTeam = Spec::kRowThreads;
  const int member = threadIdx.x % kTeam;
  float sums[Slots] = {};
  withVectorWidth<Spec>(params.isAligned, [&]<int N>() {
    if (row < liveRows) {
      // Removed by the compiler unless an input varies by group.
      const int group = getGroup();
      // A thread adds up the same columns at any alignment, so that the bits of
      // a sum do not depend on an address.
      constexpr int kRun = countRowSums<Spec>() > 0 ? Spec::kRun : N;
      auto getNext = [](int column) {
        const bool endsRun = kRun == N || (column + N) % kRun == 0;
        return column + N + (endsRun ? (kTeam - 1) * kRun : 0);
      };
      for (int column = member * kRun; column < Spec::kWidth;
           column = getNext(column)) {
        Points<Spec, N> points;
        points.evaluate(params, row, group, column);
        points.write(params, row, column);
        unroll<Slots, Spec::kInputs>([&]<int S>() {
#pragma unroll
          for (float value : points.values[S])
            sums[S] += value;
        });
      }
    } else if (row < rows) {
      for (int column = member * N; column < Spec::kWidth; column += kTeam * N)
        Points<Spec, N>{}.write(params, row, column);
    }
  });

  unroll<Slots, Spec::kInputs>([&]<int S>() {
    constexpr Slot kSlot = Spec::kSlots[S];
    if constexpr (kSlot.role == Role::Row) {
      float sum = sumAcrossThreads<kTeam>(sums[S]);
      if (member == 0 && row < rows)
        store<kSlot.type>(getAddress<kSlot.type>(params.slots[S], 0, row), sum);
    }
  });
}

template <typename Spec, int Slots>
__forceinline__ void runActivation(const ActivationParams<Slots> &params) {
  constexpr int kHeight = kBlockThreads / Spec::kRowThreads;
  const int team = threadIdx.x / Spec::kRowThreads;
  awaitPredecessor();
  if constexpr (Spec::kHasGaps) {
    forEachStrip<Spec::kGroups, kHeight, 1>(params.spans, [&](Strip strip) {
      const int end = strip.span.start + strip.span.length;
      runRow<Spec>(params, strip.span.start + strip.index * kHeight + team, end,
                   end, [&] { return strip.group; });
    });
  } else {
    const int row = blockIdx.x * kHeight + team;
    runRow<Spec>(params, row, countLiveRows<Spec>(params.spans, params.rows),
                 params.rows,
                 [&] { return findGroup<Spec::kGroups>(params.spans, row); });
  }
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_ACTIVATION_CUH

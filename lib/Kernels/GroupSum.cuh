//===- GroupSum.cuh - Sums a region over each group's rows ------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_GROUPSUM_CUH
#define MOEFUSE_KERNELS_GROUPSUM_CUH

#include "Points.cuh"

namespace moefuse::device {

/// A block takes a strip of columns of one group. Its threads stride over the
/// rows, and their sums are then added in a fixed order.
template <typename Spec, int Slots>
__forceinline__ void runGroupSum(const ActivationParams<Slots> &params) {
  constexpr int kStrips = divideCeil(Spec::kWidth, kGroupSumColumns);
  __shared__ float shares[kBlockThreads * kVectorColumns];
  const int group = blockIdx.x / kStrips;
  const int firstColumn = blockIdx.x % kStrips * kGroupSumColumns;
  awaitPredecessor();

  const Span span = params.spans[group];
  withVectorWidth<Spec>(params.isAligned, [&]<int N>() {
    constexpr int kAcross = kGroupSumColumns / N;
    constexpr int kDown = kBlockThreads / kAcross;
    const int column = firstColumn + threadIdx.x % kAcross * N;
    float sums[Slots][N] = {};
    if (column < Spec::kWidth) {
#pragma unroll 4
      for (int row = threadIdx.x / kAcross; row < span.length; row += kDown) {
        Points<Spec, N> points;
        points.evaluate(params, span.start + row, group, column);
        unroll<Slots, Spec::kInputs>([&]<int S>() {
#pragma unroll
          for (int i = 0; i < N; ++i)
            sums[S][i] += points.values[S][i];
        });
      }
    }

    unroll<Slots, Spec::kInputs>([&]<int S>() {
      constexpr Type kType = Spec::kSlots[S].type;
#pragma unroll
      for (int i = 0; i < N; ++i)
        shares[threadIdx.x * N + i] = sums[S][i];
      __syncthreads();
      const int ownColumn = firstColumn + threadIdx.x;
      if (threadIdx.x < kGroupSumColumns && ownColumn < Spec::kWidth) {
        float sum = 0;
        for (int share = 0; share < kDown; ++share)
          sum += shares[share * kGroupSumColumns + threadIdx.x];
        store<kType>(getAddress<kType>(params.slots[S], group, ownColumn), sum);
      }
      __syncthreads();
    });
  });
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_GROUPSUM_CUH

//===- Tables.cuh - What the kernels that make groups share -----*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_TABLES_CUH
#define MOEFUSE_KERNELS_TABLES_CUH

#include "Types.cuh"

namespace moefuse::device {

template <Type T>
__forceinline__ i64 loadInteger(const char *address) {
  if constexpr (T == I32)
    return *reinterpret_cast<const int *>(address);
  else
    return *reinterpret_cast<const i64 *>(address);
}

/// At most one thread of a kernel may call this.
__forceinline__ void report(volatile GroupsError &host, GroupsError error) {
  host.value = error.value;
  host.start = error.start;
  host.index = error.index;
  host.limit = error.limit;
  host.topK = error.topK;
  __threadfence_system();
  host.fault = error.fault;
}

template <typename T>
struct BlockSum {
  /// Over the threads before this one, and over all.
  T earlier, total;
};

/// The whole block calls this, once.
template <typename T>
__forceinline__ BlockSum<T> sumOverBlock(T own) {
  __shared__ T warpTotals[kBlockThreads / kWarpSize];
  const int warp = threadIdx.x / kWarpSize;
  const T throughLane = sumThroughLane(own);
  if (getLane() == kWarpSize - 1)
    warpTotals[warp] = throughLane;
  __syncthreads();
  BlockSum<T> sum = {throughLane - own, 0};
#pragma unroll
  for (int other = 0; other < kBlockThreads / kWarpSize; ++other) {
    sum.earlier += other < warp ? warpTotals[other] : 0;
    sum.total += warpTotals[other];
  }
  return sum;
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_TABLES_CUH

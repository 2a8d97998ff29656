//===- Groups.cuh - Sizes or cumulative ends to spans -----------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_GROUPS_CUH
#define MOEFUSE_KERNELS_GROUPS_CUH

#include "Types.cuh"

namespace moefuse::device {

template <typename Spec>
__forceinline__ i64 readGroupSize(const void *source, int group) {
  auto read = [&](int index) -> i64 {
    if constexpr (Spec::kType == I32)
      return static_cast<const int *>(source)[index];
    else
      return static_cast<const i64 *>(source)[index];
  };
  if (Spec::kSourceHasEnds && group > 0)
    return u64(read(group)) - u64(read(group - 1));
  return read(group);
}

/// Runs as one block, in which each thread takes a run of groups.
template <typename Spec>
__forceinline__ void computeGroups(const GroupsParams &params) {
  constexpr int kPerThread = divideCeil(Spec::kGroups, kBlockThreads);
  __shared__ i64 warpTotals[kBlockThreads / kWarpSize];
  const int begin = threadIdx.x * kPerThread;
  const int end = min(begin + kPerThread, Spec::kGroups);
  const int warp = threadIdx.x / kWarpSize;
  awaitPredecessor();

  // Clamped, so that no sum overflows.
  auto getSize = [&](int group) {
    i64 size = readGroupSize<Spec>(params.source, group);
    return size < 0 || size > params.rows ? params.rows + 1ll : size;
  };
  i64 ownRows = 0;
  for (int group = begin; group < end; ++group)
    ownRows += getSize(group);
  i64 start = sumThroughLane(ownRows);
  if (getLane() == kWarpSize - 1)
    warpTotals[warp] = start;
  __syncthreads();

  i64 liveRows = 0;
  start -= ownRows;
  for (int other = 0; other < kBlockThreads / kWarpSize; ++other) {
    start += other < warp ? warpTotals[other] : 0;
    liveRows += warpTotals[other];
  }
  const bool isValid = liveRows <= params.rows;
  for (int group = begin; group < end; ++group) {
    i64 size = getSize(group);
    params.spans[group] = isValid ? Span{int(start), int(size)} : Span{0, 0};
    // At most one group crosses the last row.
    if (start <= params.rows && start + size > params.rows) {
      volatile GroupsError &error = *params.error;
      error.size = readGroupSize<Spec>(params.source, group);
      error.start = start;
      error.group = group;
      error.rows = params.rows;
      __threadfence_system();
      error.isSet = 1;
    }
    start += size;
  }
  if (threadIdx.x == 0) {
    int firstDeadRow = isValid ? liveRows : 0;
    params.spans[Spec::kGroups] = {firstDeadRow, params.rows - firstDeadRow};
  }
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_GROUPS_CUH

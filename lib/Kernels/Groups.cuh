//===- Groups.cuh - Sizes, cumulative ends or counts to spans ---*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_GROUPS_CUH
#define MOEFUSE_KERNELS_GROUPS_CUH

#include "Tables.cuh"

namespace moefuse::device {

template <typename Spec>
__forceinline__ i64 readGroupSize(const char *source, int group) {
  auto read = [&](int index) {
    return loadInteger<Spec::kType>(source + index * kBytes<Spec::kType>);
  };
  if (Spec::kSourceHasEnds && group > 0)
    return u64(read(group)) - u64(read(group - 1));
  return read(group);
}

/// Runs as one block, in which each thread takes a run of groups.
template <typename Spec>
__forceinline__ void computeGroups(const GroupsParams &params) {
  constexpr int kPerThread = divideCeil(Spec::kGroups, kBlockThreads);
  const int begin = threadIdx.x * kPerThread;
  const int end = min(begin + kPerThread, Spec::kGroups);
  awaitPredecessor();

  // Clamped, so that no sum overflows.
  auto getSize = [&](int group) {
    i64 size = readGroupSize<Spec>(params.source, group);
    return size < 0 || size > params.rows ? params.rows + 1ll : size;
  };
  i64 ownRows = 0;
  for (int group = begin; group < end; ++group)
    ownRows += getSize(group);
  auto [start, liveRows] = sumOverBlock(ownRows);

  const bool isValid = liveRows <= params.rows;
  for (int group = begin; group < end; ++group) {
    i64 size = getSize(group);
    params.spans[group] = isValid ? Span{int(start), int(size)} : Span{0, 0};
    // At most one group crosses the last row.
    if (start <= params.rows && start + size > params.rows)
      report(*params.error, {.value = readGroupSize<Spec>(params.source, group),
                             .start = start,
                             .index = group,
                             .limit = params.rows,
                             .fault = Fault::Size});
    start += size;
  }
  if (threadIdx.x == 0) {
    int firstDeadRow = isValid ? liveRows : 0;
    params.spans[Spec::kGroups] = {firstDeadRow, params.rows - firstDeadRow};
  }
}

/// Likewise, for groups with gaps between them.
template <typename Spec>
__forceinline__ void computeMaskedGroups(const GroupsParams &params) {
  __shared__ int firstBad;
  const int maxRows = params.rows / Spec::kGroups;
  auto getCount = [&](int group) {
    return readGroupSize<Spec>(params.source, group);
  };
  if (threadIdx.x == 0)
    firstBad = Spec::kGroups;
  __syncthreads();
  awaitPredecessor();

  for (int group = threadIdx.x; group < Spec::kGroups; group += kBlockThreads)
    if (u64(getCount(group)) > maxRows)
      atomicMin(&firstBad, group);
  __syncthreads();
  const bool isValid = firstBad == Spec::kGroups;
  for (int group = threadIdx.x; group < Spec::kGroups; group += kBlockThreads)
    params.spans[group] = {group * maxRows, isValid ? int(getCount(group)) : 0};
  if (threadIdx.x > 0)
    return;
  params.spans[Spec::kGroups] = {params.rows, 0};
  if (!isValid)
    report(*params.error, {.value = getCount(firstBad),
                           .index = firstBad,
                           .limit = maxRows,
                           .fault = Fault::Count});
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_GROUPS_CUH

//===- HostTables.cpp - Groups and routings for CPU code ------------------===//

#include "Deferred.h"
#include "moefuse/Runtime/KernelSpec.h"

#include <algorithm>
#include <utility>

using namespace moefuse;
using namespace moefuse::rt;
using device::Fault;
using std::to_string;

static Status refuse(const device::GroupsError &error) {
  return fail(MOEFUSE_RT_INVALID_ARGUMENT, describe(error));
}

static Status checkRows(int64_t rows) {
  if (rows <= kMaxRows)
    return MOEFUSE_RT_OK;
  return fail(MOEFUSE_RT_INVALID_ARGUMENT, "the row count must be at most " +
                                               to_string(kMaxRows) + ", got " +
                                               to_string(rows));
}

int32_t moefuse_rt_host_groups(const int64_t *source, int64_t count,
                               int32_t are_ends, int64_t rows, int32_t *spans) {
  std::fill_n(spans, 2 * (count + 1), 0);
  MOEFUSE_TRY(checkRows(rows));
  int64_t start = 0;
  Status status = MOEFUSE_RT_OK;
  for (int64_t group = 0; group < count; ++group) {
    int64_t size = source[group];
    if (are_ends && __builtin_sub_overflow(size, start, &size))
      size = INT64_MIN;
    if (size < 0 || size > rows - start) {
      status = refuse({size, start, static_cast<int>(group),
                       static_cast<int>(rows), 0, Fault::Size});
      std::fill_n(spans, 2 * count, 0);
      start = 0;
      break;
    }
    spans[2 * group] = static_cast<int32_t>(start);
    spans[2 * group + 1] = static_cast<int32_t>(size);
    start += size;
  }
  spans[2 * count] = static_cast<int32_t>(start);
  spans[2 * count + 1] = static_cast<int32_t>(rows - start);
  return status;
}

static Status checkCounts(const int64_t *counts, int64_t groups, int64_t rows) {
  MOEFUSE_TRY(checkRows(rows));
  if (rows % groups != 0)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT,
                "the row count must be a multiple of the " + to_string(groups) +
                    " masked groups, but is " + to_string(rows));
  int64_t maxRows = rows / groups;
  for (int64_t group = 0; group < groups; ++group)
    if (counts[group] < 0 || counts[group] > maxRows)
      return refuse({counts[group], 0, static_cast<int>(group),
                     static_cast<int>(maxRows), 0, Fault::Count});
  return MOEFUSE_RT_OK;
}

int32_t moefuse_rt_host_masked_groups(const int64_t *source, int64_t count,
                                      int64_t rows, int32_t *spans) {
  Status status = checkCounts(source, count, rows);
  int64_t maxRows = std::min(rows, kMaxRows) / count;
  for (int64_t group = 0; group <= count; ++group) {
    bool isLive = status == MOEFUSE_RT_OK && group < count;
    spans[2 * group] = static_cast<int32_t>(group * maxRows);
    spans[2 * group + 1] = isLive ? static_cast<int32_t>(source[group]) : 0;
  }
  return status;
}

/// A counting sort, whose counters are the groups' lengths.
int32_t moefuse_rt_host_route(const int64_t *ids, int64_t tokens, int64_t top_k,
                              int64_t count, int32_t *spans, int32_t *routing) {
  int64_t rows = tokens * top_k;
  std::fill_n(spans, 2 * (count + 1), 0);
  std::fill_n(routing, 2 * rows, -1);
  MOEFUSE_TRY(checkRows(rows));

  auto isHere = [&](int64_t id) { return id >= 0 && id < count; };
  Status status = MOEFUSE_RT_OK;
  for (int64_t slot = 0; slot < rows; ++slot) {
    int64_t id = ids[slot];
    if (isHere(id))
      ++spans[2 * id + 1];
    else if (id != -1 && id != count && status == MOEFUSE_RT_OK)
      status = refuse({id, 0, static_cast<int>(slot), static_cast<int>(count),
                       static_cast<int>(top_k), Fault::Id});
  }

  int32_t start = 0;
  for (int64_t group = 0; group < count; ++group) {
    spans[2 * group] = start;
    start += std::exchange(spans[2 * group + 1], 0);
  }
  spans[2 * count] = start;
  spans[2 * count + 1] = static_cast<int32_t>(rows) - start;

  for (int64_t slot = 0; slot < rows; ++slot) {
    if (!isHere(ids[slot]))
      continue;
    int32_t *span = spans + 2 * ids[slot];
    int64_t row = span[0] + span[1]++;
    routing[2 * row] = static_cast<int32_t>(slot);
    routing[2 * slot + 1] = static_cast<int32_t>(row);
  }
  return status;
}

//===- HostTables.cpp - Masked groups and routings for CPU code -----------===//

#include "Status.h"
#include "moefuse/Runtime/KernelSpec.h"

#include <algorithm>
#include <utility>

using namespace moefuse;
using namespace moefuse::rt;
using std::to_string;

static Status checkCounts(const int64_t *counts, int64_t groups, int64_t rows) {
  if (rows > kMaxRows)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT, "the row count must be at most " +
                                                 to_string(kMaxRows) +
                                                 ", got " + to_string(rows));
  if (rows % groups != 0)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT,
                "the row count must be a multiple of the " + to_string(groups) +
                    " masked groups, but is " + to_string(rows));
  int64_t maxRows = rows / groups;
  for (int64_t group = 0; group < groups; ++group)
    if (counts[group] < 0 || counts[group] > maxRows)
      return fail(MOEFUSE_RT_INVALID_ARGUMENT,
                  "masked groups must have 0 to " + to_string(maxRows) +
                      " rows, but group " + to_string(group) + " has " +
                      to_string(counts[group]) + " rows");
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
  if (rows > kMaxRows)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT,
                "the row count must be at most " + to_string(kMaxRows) +
                    ", got " + to_string(top_k) + " for each of " +
                    to_string(tokens) + " tokens");

  auto isHere = [&](int64_t id) { return id >= 0 && id < count; };
  Status status = MOEFUSE_RT_OK;
  for (int64_t slot = 0; slot < rows; ++slot) {
    int64_t id = ids[slot];
    if (isHere(id))
      ++spans[2 * id + 1];
    else if (id != -1 && id != count && status == MOEFUSE_RT_OK)
      status = fail(MOEFUSE_RT_INVALID_ARGUMENT,
                    "expert ids must be from -1 to " + to_string(count) +
                        ", but slot " + to_string(slot % top_k) + " of token " +
                        to_string(slot / top_k) + " has " + to_string(id));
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

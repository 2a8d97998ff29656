//===- Groups.cpp - Group sizes, and errors in them -----------------------===//

#include "Deferred.h"

#include "moefuse/Runtime/KernelSpec.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::rt;
using std::to_string;

int32_t moefuse_rt_host_groups(const int64_t *source, int64_t count,
                               int32_t are_ends, int64_t rows, int32_t *spans) {
  std::fill_n(spans, 2 * (count + 1), 0);
  if (rows > kMaxRows)
    return fail(MOEFUSE_RT_INVALID_ARGUMENT, "the row count must be at most " +
                                                 to_string(kMaxRows) +
                                                 ", got " + to_string(rows));
  int64_t start = 0;
  Status status = MOEFUSE_RT_OK;
  for (int64_t group = 0; group < count; ++group) {
    int64_t size = source[group];
    if (are_ends && __builtin_sub_overflow(size, start, &size))
      size = INT64_MIN;
    if (size < 0 || size > rows - start) {
      status = fail(MOEFUSE_RT_INVALID_ARGUMENT,
                    describe({size, start, static_cast<int>(group),
                              static_cast<int>(rows), 0, device::Fault::Size}));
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

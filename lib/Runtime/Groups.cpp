//===- Groups.cpp - Group sizes, and errors in them -----------------------===//

#include "Launch.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::rt;
using std::to_string;

static std::string describe(const device::GroupsError &error) {
  std::string group = "group " + to_string(error.group) + " has " +
                      to_string(error.size) + " rows";
  if (error.size < 0)
    return "group sizes must not be negative, but " + group;
  return "group sizes must sum to at most the " + to_string(error.rows) +
         " rows, but " + group + " and starts at row " + to_string(error.start);
}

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
                              static_cast<int>(rows), 1}));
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

/// A page that every device can write, so that the host learns of an error
/// without waiting for one. It is not the driver's, and so outlives a context.
static struct alignas(4096) {
  device::GroupsError error;
} deferred;

/// The address at which the current context sees `deferred`.
static Status mapDeferredError(device::GroupsError *&address) {
  unsigned long long context = 0;
  MOEFUSE_TRY_DRIVER(cuCtxGetId, nullptr, &context);
  static std::mutex mutex;
  static auto &addresses = *new std::map<unsigned long long, CUdeviceptr>;
  std::lock_guard lock(mutex);
  CUdeviceptr &known = addresses[context];
  if (!known) {
    RelaxedCapture relaxed;
    CUresult result = getDriver().cuMemHostRegister(
        &deferred, sizeof(deferred),
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
      MOEFUSE_TRY(checkDriverCall(result, "cuMemHostRegister"));
    MOEFUSE_TRY_DRIVER(cuMemHostGetDevicePointer, &known, &deferred, 0);
  }
  address = reinterpret_cast<device::GroupsError *>(known);
  return MOEFUSE_RT_OK;
}

int32_t moefuse_rt_check_deferred(void) {
  if (!__atomic_load_n(&deferred.error.isSet, __ATOMIC_RELAXED) ||
      !__atomic_exchange_n(&deferred.error.isSet, 0, __ATOMIC_ACQUIRE))
    return MOEFUSE_RT_OK;
  return fail(MOEFUSE_RT_INVALID_ARGUMENT,
              "in an earlier call on the GPU, whose results are all zero: " +
                  describe(deferred.error));
}

Status rt::launchGroups(Launch &launch) {
  MOEFUSE_TRY(moefuse_rt_check_deferred());
  device::GroupsError *error = nullptr;
  MOEFUSE_TRY(mapDeferredError(error));
  const Tensor source =
      launch.operands.take("the sizes", launch.spec.type, {launch.spec.groups});
  device::GroupsParams params = {source.data, launch.operands.takeGroups(),
                                 error, launch.rows};
  MOEFUSE_TRY(launch.operands.getStatus());
  return launch.enqueue(Phase::Main, 1, &params);
}

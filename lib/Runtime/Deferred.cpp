//===- Deferred.cpp - Errors that kernels find ----------------------------===//

#include "Deferred.h"

#include "Driver.h"

#include <map>
#include <mutex>

using namespace moefuse;
using namespace moefuse::rt;
using device::Fault;
using std::to_string;

std::string rt::describe(const device::GroupsError &error) {
  const std::string limit = to_string(error.limit);
  if (error.fault == Fault::Id)
    return "expert ids must be from -1 to " + limit + ", but slot " +
           to_string(error.index % error.topK) + " of token " +
           to_string(error.index / error.topK) + " has " +
           to_string(error.value);
  const std::string group = "group " + to_string(error.index) + " has " +
                            to_string(error.value) + " rows";
  if (error.fault == Fault::Count)
    return "masked groups must have 0 to " + limit + " rows, but " + group;
  if (error.value < 0)
    return "group sizes must not be negative, but " + group;
  return "group sizes must sum to at most the " + limit + " rows, but " +
         group + " and starts at row " + to_string(error.start);
}

/// A page that every device can write, so that the host learns of an error
/// without waiting for one. It is not the driver's, and so outlives a context.
static struct alignas(4096) {
  device::GroupsError error;
} deferred;

static const char *describeOutcome(Fault fault) {
  if (fault == Fault::Id)
    return "which took that slot to live elsewhere";
  return fault == Fault::Count ? "which took every group to be empty"
                               : "whose results are all zero";
}

int32_t moefuse_rt_check_deferred(void) {
  Fault none = Fault::None, fault = none;
  __atomic_load(&deferred.error.fault, &fault, __ATOMIC_RELAXED);
  if (fault != none)
    __atomic_exchange(&deferred.error.fault, &none, &fault, __ATOMIC_ACQUIRE);
  if (fault == none)
    return MOEFUSE_RT_OK;
  device::GroupsError error = deferred.error;
  error.fault = fault;
  // A kernel on another stream may be writing an error of another kind.
  error.topK += error.topK == 0;
  return fail(MOEFUSE_RT_INVALID_ARGUMENT,
              std::string("in an earlier call on the GPU, ") +
                  describeOutcome(fault) + ": " + describe(error));
}

Status rt::prepareDeferredError(device::GroupsError *&address) {
  MOEFUSE_TRY(moefuse_rt_check_deferred());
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

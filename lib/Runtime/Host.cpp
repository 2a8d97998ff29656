//===- Host.cpp - Devices, memory and timing for the tools ----------------===//

#include "moefuse/Runtime/Host.h"

#include "Driver.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

using namespace moefuse;
using namespace moefuse::rt;

/// Each primary context is retained once, for the life of the process.
static Status getPrimaryContext(CUdevice device, CUcontext &context) {
  static std::mutex mutex;
  static auto &contexts = *new std::map<CUdevice, CUcontext>;
  std::lock_guard lock(mutex);
  CUcontext &known = contexts[device];
  if (!known)
    MOEFUSE_TRY_DRIVER(cuDevicePrimaryCtxRetain, &known, device);
  context = known;
  return MOEFUSE_RT_OK;
}

int32_t rt::useDevice(int ordinal, DeviceInfo *info) {
  MOEFUSE_TRY(loadDriver());
  CUdevice device = 0;
  if (getDriver().cuDeviceGet(&device, ordinal) != CUDA_SUCCESS)
    return fail(MOEFUSE_RT_UNAVAILABLE,
                "there is no CUDA device " + std::to_string(ordinal));
  CUcontext wanted = nullptr, current = nullptr;
  MOEFUSE_TRY(getPrimaryContext(device, wanted));
  MOEFUSE_TRY_DRIVER(cuCtxGetCurrent, &current);
  if (current != wanted)
    MOEFUSE_TRY_DRIVER(cuCtxSetCurrent, wanted);
  if (!info)
    return MOEFUSE_RT_OK;

  char name[256];
  MOEFUSE_TRY_DRIVER(cuDeviceGetName, name, sizeof(name), device);
  info->name = name;
  return getArch(device, info->arch);
}

int32_t rt::allocateOnDevice(size_t bytes, void **address) {
  MOEFUSE_TRY(loadDriver());
  MOEFUSE_TRY_DRIVER(cuMemAlloc, reinterpret_cast<CUdeviceptr *>(address),
                     std::max<size_t>(bytes, 1));
  return MOEFUSE_RT_OK;
}

void rt::freeOnDevice(void *address) {
  if (address)
    getDriver().cuMemFree(reinterpret_cast<CUdeviceptr>(address));
}

int32_t rt::copyMemory(void *to, const void *from, size_t bytes) {
  MOEFUSE_TRY(loadDriver());
  if (bytes > 0)
    MOEFUSE_TRY_DRIVER(cuMemcpy, reinterpret_cast<CUdeviceptr>(to),
                       reinterpret_cast<CUdeviceptr>(from), bytes);
  return MOEFUSE_RT_OK;
}

int32_t rt::timeOnDevice(const std::function<int32_t()> &enqueue,
                         double &milliseconds) {
  MOEFUSE_TRY(loadDriver());
  auto destroy = [](CUevent event) { getDriver().cuEventDestroy(event); };
  using Event = std::unique_ptr<CUevent_st, decltype(destroy)>;
  Event events[] = {{nullptr, destroy}, {nullptr, destroy}};
  for (Event &event : events) {
    CUevent created = nullptr;
    MOEFUSE_TRY_DRIVER(cuEventCreate, &created, CU_EVENT_DEFAULT);
    event.reset(created);
  }
  MOEFUSE_TRY_DRIVER(cuEventRecord, events[0].get(), nullptr);
  MOEFUSE_TRY(enqueue());
  MOEFUSE_TRY_DRIVER(cuEventRecord, events[1].get(), nullptr);
  MOEFUSE_TRY_DRIVER(cuEventSynchronize, events[1].get());
  float elapsed = 0;
  MOEFUSE_TRY_DRIVER(cuEventElapsedTime, &elapsed, events[0].get(),
                     events[1].get());
  milliseconds = elapsed;
  return MOEFUSE_RT_OK;
}

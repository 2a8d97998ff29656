//===- Device.h - Memory on the GPU, or else on the host --------*- C++ -*-===//

#ifndef MOEFUSE_EXAMPLES_AOT_DEVICE_H
#define MOEFUSE_EXAMPLES_AOT_DEVICE_H

#include <moefuse/Runtime/ABI.h>

#include <cstring>
#include <memory>
#include <stdexcept>

/// Aligned as a workspace must be.
using Memory = std::shared_ptr<void>;

#ifdef LAYER_ON_GPU
#include <cuda_runtime_api.h>

inline void checkCUDA(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(error));
}

/// Makes a context current, which compiled functions need.
inline void startDevice() { checkCUDA(cudaSetDevice(0)); }

inline Memory allocate(size_t bytes) {
  void *address = nullptr;
  checkCUDA(cudaMalloc(&address, bytes));
  return {address, cudaFree};
}

/// In order with the work on the default stream.
inline void copy(void *to, const void *from, size_t bytes) {
  checkCUDA(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

#else

inline void startDevice() {}

inline Memory allocate(size_t bytes) {
  constexpr std::align_val_t alignment{MOEFUSE_RT_WORKSPACE_ALIGNMENT};
  return {operator new(bytes, alignment),
          [](void *address) { operator delete(address, alignment); }};
}

inline void copy(void *to, const void *from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

#endif // LAYER_ON_GPU

#endif // MOEFUSE_EXAMPLES_AOT_DEVICE_H

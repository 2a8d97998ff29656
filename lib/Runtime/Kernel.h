//===- Kernel.h - A kernel, loaded into each context ------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_KERNEL_H
#define MOEFUSE_RUNTIME_KERNEL_H

#include "Driver.h"
#include "Source.h"

#include <array>
#include <map>
#include <memory>
#include <mutex>

namespace moefuse {
class QuantizePlan;
namespace cudnn {
class Plans;
} // namespace cudnn
} // namespace moefuse

namespace moefuse::rt {

/// A kernel's functions in one context.
class LoadedKernel {
public:
  /// `spec` must outlive this object.
  Status load(const KernelSpec &spec, const std::string &region);

  bool has(Phase phase) const { return getFunction(phase) != nullptr; }

  /// The tiles across a GEMM's result.
  int64_t getColumnTiles() const { return columnTiles; }

  /// Only for a GEMM on cuDNN.
  cudnn::Plans &getPlans() const { return *plans; }

  /// Only for a Quantize kernel.
  const QuantizePlan &getQuantizePlan() const { return *quantizePlan; }

  /// Enqueues `blocks` blocks. A persistent GEMM gets no more than fit at once.
  Status launch(Phase phase, int64_t blocks, void **params,
                CUstream stream) const;

private:
  Status sizeHopperGemm(const KernelSpec &spec);
  Status sizeDecode(const KernelSpec &spec, CUdevice device);
  Status sizePortableGemm(const KernelSpec &spec, CUdevice device);
  Status reserveSharedMemory(int64_t bytes);

  CUfunction getFunction(Phase phase) const {
    return functions[static_cast<size_t>(phase)];
  }

  std::shared_ptr<cudnn::Plans> plans;
  std::shared_ptr<const QuantizePlan> quantizePlan;
  std::array<CUfunction, 4> functions = {};
  /// Whether the functions may start early: see awaitPredecessor.
  bool awaitsPredecessor = false;
  /// These are 0 unless the kernel is a GEMM.
  unsigned threads = 0, sharedBytes = 0, cluster = 0, residentBlocks = 0;
  int64_t columnTiles = 0;
};

class Kernel {
public:
  /// Finds the kernel for a launch on `rows` rows. There is one Kernel for each
  /// variant of a spec and region in the process.
  static Status get(moefuse_rt_kernel &handle, int64_t rows, Kernel *&kernel);

  const KernelSpec &getSpec() const { return spec; }

  /// Compiles and loads the kernel on its first use in the current context.
  Status getLoaded(const LoadedKernel *&loaded);

private:
  static Status getUsual(moefuse_rt_kernel &handle, Kernel *&kernel);

  KernelSpec spec;
  std::string region;
  /// What runs instead on few rows, if anything.
  std::unique_ptr<Kernel> decode;
  std::mutex mutex;
  /// By context id, which unlike a context's address is never reused.
  std::map<unsigned long long, LoadedKernel> contexts;
};

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_KERNEL_H

//===- Call.h - A function bound to its buffers -----------------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_CALL_H
#define MOEFUSE_TOOLS_MOE_RUN_CALL_H

#include "Tensor.h"
#include "moefuse/Execution/Program.h"

namespace mlir::moe {

/// Holds a call's tensors on the CPU or on GPU 0. Results and workspace start
/// out poisoned, since fresh memory is often zero and would hide a missed
/// write.
class Call {
public:
  static Expected<Call> create(const Function &function,
                               ArrayRef<Tensor> arguments, bool onGPU);

  /// Runs once and waits for the results.
  Expected<std::vector<Tensor>> run();

  /// Runs `count` times in a row, and returns the milliseconds per run.
  Expected<double> time(int64_t count);

private:
  Call(const Function &function, bool onGPU)
      : function(function), onGPU(onGPU) {}

  /// The address at which the function sees `tensor`.
  Expected<void *> place(const Tensor &tensor);
  Error enqueue() const;

  const Function &function;
  bool onGPU;
  std::vector<Tensor> results;
  std::vector<moefuse_rt_tensor> views;
  void *workspace = nullptr;
  /// Keeps alive what `views` and `workspace` point to.
  std::vector<std::shared_ptr<void>> allocations;
};

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_CALL_H

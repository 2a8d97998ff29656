//===- LoweredModule.h - A module in the LLVM dialect -----------*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_LOWEREDMODULE_H
#define MOEFUSE_EXECUTION_LOWEREDMODULE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "moefuse/Execution/Program.h"

namespace mlir::moe {

struct LoweredFunction {
  Signature signature;
  /// One for each parameter.
  std::vector<Alignment> alignments;
};

/// What the JIT loads and moe-compile writes out. It must not outlive its
/// source, which has the module's context.
struct LoweredModule {
  /// Runs moe-to-cpu or moe-to-cuda on a copy of the source's module.
  static llvm::Expected<LoweredModule> get(Source &source,
                                           const PipelineOptions &options);

  OwningOpRef<ModuleOp> module;
  bool runsOnGPU = false;
  /// The public ones.
  std::vector<LoweredFunction> functions;
  std::vector<Remark> remarks;
  std::string fusedIR;
  std::vector<moefuse::rt::KernelBuild> kernels;
  std::vector<std::string> kernelNames;
};

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_LOWEREDMODULE_H

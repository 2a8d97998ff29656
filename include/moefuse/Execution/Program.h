//===- Program.h - A module, compiled and loaded ----------------*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_PROGRAM_H
#define MOEFUSE_EXECUTION_PROGRAM_H

#include "moefuse/Execution/Signature.h"
#include "moefuse/Runtime/Host.h"

#include <memory>

namespace mlir {
class ExecutionEngine;
class ModuleOp;
} // namespace mlir

namespace mlir::moe {

class Source;
struct PipelineOptions;

/// One decision of the compiler.
struct Remark {
  /// "passed", "missed" or "analysis".
  std::string kind;
  std::string location, message;
};

/// A public function of a Program, valid as long as that is.
class Function {
public:
  const Signature &getSignature() const { return signature; }

  /// One for each parameter.
  ArrayRef<Alignment> getAlignments() const { return alignments; }

  llvm::Expected<int64_t>
  getWorkspaceSize(const moefuse_rt_tensor *tensors) const;

  /// Checks the tensors and runs. The CPU ignores `device` and `stream`.
  llvm::Error run(const moefuse_rt_tensor *tensors, void *workspace, int device,
                  void *stream) const;

private:
  friend class Program;

  Signature signature;
  std::vector<Alignment> alignments;
  moefuse_rt_entry entry = nullptr;
  moefuse_rt_workspace_size workspaceSize = nullptr;
};

/// Holds no IR and never changes, so threads may share it.
class Program {
public:
  ~Program();

  /// Runs moe-to-cpu or moe-to-cuda on a copy of the module, and loads the
  /// result into this process.
  static llvm::Expected<std::unique_ptr<Program>>
  compile(Source &source, const PipelineOptions &options);

  ArrayRef<Function> getFunctions() const { return functions; }
  ArrayRef<Remark> getRemarks() const { return remarks; }
  StringRef getFusedIR() const { return fusedIR; }

  /// The kernels, ready for moefuse::rt::buildKernels, and their names.
  ArrayRef<moefuse::rt::KernelBuild> getKernels() const { return kernels; }
  ArrayRef<std::string> getKernelNames() const { return kernelNames; }

private:
  Program();
  llvm::Error load(ModuleOp module, bool optimize);

  std::vector<Function> functions;
  std::vector<Remark> remarks;
  std::string fusedIR;
  std::vector<moefuse::rt::KernelBuild> kernels;
  std::vector<std::string> kernelNames;
  std::unique_ptr<ExecutionEngine> engine;
};

/// For backend=cudnn, sets `options.features` to those of the cuDNN in use on a
/// CUDA device, whose primary context it makes current. Does nothing, and loads
/// no cuDNN, for another backend, if the options or the module declare the
/// features, or if the device is missing or cannot run the target.
llvm::Error detectFeatures(const Source &source, int device,
                           PipelineOptions &options);

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_PROGRAM_H

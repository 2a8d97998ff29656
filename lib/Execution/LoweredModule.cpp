//===- LoweredModule.cpp - A module in the LLVM dialect -------------------===//

#include "moefuse/Execution/LoweredModule.h"

#include "mlir/Pass/PassManager.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Execution/Source.h"
#include "moefuse/Pipelines/Pipelines.h"

using namespace mlir;
using namespace mlir::moe;

/// What kernels need of a parameter, which `isStrict` if TMA or cuDNN reads or
/// writes it.
static Alignment getAlignment(const Parameter &parameter, bool isStrict) {
  constexpr int64_t kFull = moefuse::kAccessAlignment;
  if (parameter.isGroups || parameter.isRouting)
    return {2 * sizeof(int32_t)};
  if (parameter.holdsScales() || parameter.hasAnyStrides ||
      parameter.shape.size() == 1)
    return {};
  if (parameter.format &&
      parameter.format->layout == moefuse::Layout::TokenMajor)
    return {kFull};
  return isStrict ? Alignment{kFull, kFull} : Alignment{};
}

static LogicalResult lower(LoweredModule &lowered,
                           const PipelineOptions &options) {
  ModuleOp module = *lowered.module;
  auto runStage = [&](auto buildStage) {
    auto passes = PassManager::on<ModuleOp>(module.getContext());
    buildStage(passes, options);
    return passes.run(module);
  };

  if (failed(runStage(buildFusionStage)))
    return failure();
  llvm::raw_string_ostream(lowered.fusedIR) << module;
  FailureOr<SmallVector<func::FuncOp>> entries = keepEntries(module);
  if (failed(entries))
    return failure();
  if (entries->empty())
    return module.emitError("the module must have a public function");
  for (func::FuncOp function : *entries) {
    FailureOr<Signature> signature =
        Signature::get(function, lowered.runsOnGPU);
    if (failed(signature))
      return failure();
    lowered.functions.emplace_back().signature = std::move(*signature);
  }

  if (failed(runStage(buildKernelStage)))
    return failure();
  for (KernelInfo &kernel : getKernels(module)) {
    lowered.kernelNames.push_back(std::move(kernel.name));
    lowered.kernels.push_back(
        {std::move(kernel.spec), std::move(kernel.region)});
  }
  SymbolTable symbols(module);
  for (auto &[signature, alignments] : lowered.functions) {
    alignments.resize(signature.parameters.size());
    if (lowered.runsOnGPU)
      for (auto [alignment, parameter, isStrict] :
           llvm::zip_equal(alignments, signature.parameters,
                           findStrictOperands(symbols, signature.name)))
        alignment = getAlignment(parameter, isStrict);
  }
  return runStage(buildLLVMStage);
}

llvm::Expected<LoweredModule>
LoweredModule::get(Source &source, const PipelineOptions &options) {
  LoweredModule lowered;
  lowered.module = source.getModule().clone();
  lowered.runsOnGPU = options.target != "cpu";
  LogicalResult outcome = lower(lowered, options);
  lowered.remarks = source.takeRemarks();
  if (failed(outcome))
    return source.takeError();
  return lowered;
}

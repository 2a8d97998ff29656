//===- Program.cpp - A module, compiled and loaded ------------------------===//

#include "moefuse/Execution/Program.h"

#include "JIT.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Pass/PassManager.h"
#include "moefuse/Execution/Error.h"
#include "moefuse/Execution/Source.h"
#include "moefuse/Pipelines/Pipelines.h"

using namespace mlir;
using namespace mlir::moe;
using llvm::Error;
using llvm::Expected;

//===----------------------------------------------------------------------===//
// Function
//===----------------------------------------------------------------------===//

// UBSan would look for a type tag in front of the JIT's code.
#define CALLS_JIT __attribute__((no_sanitize("function")))

CALLS_JIT Expected<int64_t>
Function::getWorkspaceSize(const moefuse_rt_tensor *tensors) const {
  if (Error error = signature.checkArgumentSizes(tensors))
    return error;
  return workspaceSize(tensors);
}

CALLS_JIT Error Function::run(const moefuse_rt_tensor *tensors, void *workspace,
                              int device, void *stream) const {
  if (Error error = signature.checkCall(tensors))
    return error;
  auto address = reinterpret_cast<uintptr_t>(workspace);
  if (address ? address % MOEFUSE_RT_WORKSPACE_ALIGNMENT
              : workspaceSize(tensors))
    return invalidArgument("the workspace must be {0} bytes at a non-null "
                           "multiple of {1}, but its address is {2:x}",
                           workspaceSize(tensors),
                           MOEFUSE_RT_WORKSPACE_ALIGNMENT, address);
  if (Error error = runsOnGPU
                        ? checkRuntime(moefuse::rt::useDevice(device, nullptr))
                        : signature.checkTables(tensors))
    return error;
  int32_t status = entry(tensors, workspace, stream);
  // CPU code finds this failure itself, so the runtime has no message for it.
  if (!runsOnGPU && status == MOEFUSE_RT_FAILED)
    return llvm::make_error<StatusError>(
        status, "not enough memory for the temporaries of @" + signature.name);
  return checkRuntime(status);
}

//===----------------------------------------------------------------------===//
// Program
//===----------------------------------------------------------------------===//

Program::Program() = default;
Program::~Program() = default;

/// What kernels need of a parameter, which `isStrict` if TMA or cuDNN reads or
/// writes it.
static Alignment getAlignment(const Parameter &parameter, bool isStrict) {
  constexpr int64_t kFull = moefuse::kAccessAlignment;
  if (parameter.isGroups || parameter.isRouting)
    return {2 * sizeof(int32_t)};
  if (parameter.part == Parameter::Part::Scale || parameter.hasAnyStrides ||
      parameter.shape.size() == 1)
    return {};
  if (parameter.format &&
      parameter.format->layout == moefuse::Layout::TokenMajor)
    return {kFull};
  return isStrict ? Alignment{kFull, kFull} : Alignment{};
}

LogicalResult Program::lower(ModuleOp module, const PipelineOptions &options) {
  auto runStage = [&](auto buildStage) {
    auto passes = PassManager::on<ModuleOp>(module.getContext());
    buildStage(passes, options);
    return passes.run(module);
  };

  if (failed(runStage(buildFusionStage)))
    return failure();
  llvm::raw_string_ostream(fusedIR) << module;
  for (auto function : module.getOps<FunctionOpInterface>()) {
    if (!function.isPublic() || function.isExternal())
      continue;
    FailureOr<Signature> signature = Signature::get(function);
    if (failed(signature))
      return failure();
    functions.emplace_back().signature = std::move(*signature);
  }
  if (functions.empty())
    return module.emitError("the module must have a public function");

  if (failed(runStage(buildKernelStage)))
    return failure();
  for (KernelInfo &kernel : moe::getKernels(module)) {
    kernelNames.push_back(std::move(kernel.name));
    kernels.push_back({std::move(kernel.spec), std::move(kernel.region)});
  }
  for (Function &function : functions) {
    const Signature &signature = function.signature;
    function.alignments.resize(signature.parameters.size());
    if (runsOnGPU)
      for (auto [alignment, parameter, isStrict] :
           llvm::zip_equal(function.alignments, signature.parameters,
                           findStrictOperands(module, signature.name)))
        alignment = getAlignment(parameter, isStrict);
  }
  return runStage(buildLLVMStage);
}

Error Program::load(ModuleOp module) {
  if (Error error =
          createEngine(module, /*optimize=*/!runsOnGPU).moveInto(engine))
    return error;
  for (Function &function : functions) {
    std::string symbol = "moefuse_" + function.signature.name;
    void *entry = nullptr, *workspaceSize = nullptr;
    if (Error error = engine->lookup(symbol).moveInto(entry))
      return error;
    if (Error error =
            engine->lookup(symbol + "_workspace_size").moveInto(workspaceSize))
      return error;
    function.runsOnGPU = runsOnGPU;
    function.entry = reinterpret_cast<moefuse_rt_entry>(entry);
    function.workspaceSize =
        reinterpret_cast<moefuse_rt_workspace_size>(workspaceSize);
  }
  return Error::success();
}

Expected<std::unique_ptr<Program>>
Program::compile(Source &source, const PipelineOptions &options) {
  std::unique_ptr<Program> program(new Program);
  program->runsOnGPU = options.target != "cpu";
  OwningOpRef<ModuleOp> module = source.getModule().clone();
  LogicalResult lowered = program->lower(*module, options);
  program->remarks = source.takeRemarks();
  if (failed(lowered))
    return source.takeError();
  if (Error error = program->load(*module))
    return error;
  return program;
}

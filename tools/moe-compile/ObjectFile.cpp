//===- ObjectFile.cpp - Machine code for a lowered module -----------------===//

#include "ObjectFile.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "moefuse/Analysis/Names.h"
#include "moefuse/Execution/Error.h"
#include "moefuse/Runtime/Object.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::moe;
using llvm::Error;
using llvm::Expected;
namespace rt = moefuse::rt;

static Error checkProcessor(const llvm::Target &target,
                            const llvm::Triple &triple, StringRef cpu) {
  auto describe = [&](StringRef name) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        target.createMCSubtargetInfo(triple, name, ""));
  };
  if (describe("")->isCPUStringValid(cpu) &&
      (!triple.isX86() || describe(cpu)->checkFeatures("+64bit")))
    return Error::success();
  return invalidArgument("--mcpu must be 'native' or LLVM's name of an {0} "
                         "processor, but is '{1}'",
                         triple.getArchName(), cpu);
}

static Expected<std::unique_ptr<llvm::TargetMachine>>
createMachine(StringRef cpu) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return llvm::createStringError(problem);

  llvm::SubtargetFeatures features;
  if (cpu == "native") {
    cpu = llvm::sys::getHostCPUName();
    for (const auto &feature : llvm::sys::getHostCPUFeatures())
      features.AddFeature(feature.first(), feature.second);
  } else if (cpu.empty()) {
    cpu = triple.isX86() ? "x86-64" : "generic";
  } else if (Error error = checkProcessor(*target, triple, cpu)) {
    return error;
  }
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, cpu, features.getString(), {}, llvm::Reloc::PIC_));
}

/// Adds the moefuse_rt_object.
static llvm::Value *addObject(llvm::Module &module, StringRef manifest) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Constant *record = llvm::ConstantStruct::getAnon(
      {builder.getInt32(MOEFUSE_RT_ABI_VERSION),
       builder.CreateGlobalString(manifest, "moefuse.manifest",
                                  /*AddressSpace=*/0, &module,
                                  /*AddNull=*/false),
       builder.getInt64(manifest.size()),
       llvm::ConstantPointerNull::get(builder.getPtrTy())});
  return new llvm::GlobalVariable(module, record->getType(),
                                  /*isConstant=*/false,
                                  llvm::GlobalValue::InternalLinkage, record,
                                  "moefuse.object");
}

/// Makes `code` internal, and gives its name to a function that calls `checker`
/// with the `leading` arguments and then its own.
static void interpose(llvm::Function *code, StringRef checker,
                      SmallVector<llvm::Value *> leading) {
  llvm::Module &module = *code->getParent();
  auto *symbol = llvm::Function::Create(
      code->getFunctionType(), llvm::GlobalValue::ExternalLinkage, "", module);
  symbol->takeName(code);
  code->setName(symbol->getName() + ".unchecked");
  code->setLinkage(llvm::GlobalValue::InternalLinkage);

  SmallVector<llvm::Value *> arguments = std::move(leading);
  llvm::append_range(arguments, llvm::make_pointer_range(symbol->args()));
  auto types = llvm::map_to_vector(
      arguments, [](llvm::Value *value) { return value->getType(); });
  llvm::FunctionCallee callee = module.getOrInsertFunction(
      checker, llvm::FunctionType::get(code->getReturnType(), types,
                                       /*isVarArg=*/false));
  llvm::IRBuilder<> builder(
      llvm::BasicBlock::Create(module.getContext(), "", symbol));
  builder.CreateRet(builder.CreateCall(callee, arguments));
}

/// Embeds the kernels, and sends every call through the runtime's checks.
static Error addManifest(llvm::Module &module, const LoweredModule &lowered) {
  std::vector<rt::Contract> contracts;
  for (const LoweredFunction &function : lowered.functions)
    contracts.push_back(function.signature.contract);
  std::string manifest;
  if (Error error = checkRuntime(rt::buildManifest(MOEFUSE_VERSION, contracts,
                                                   lowered.kernels, manifest)))
    return error;

  llvm::Value *object = addObject(module, manifest);
  for (auto [index, contract] : llvm::enumerate(contracts)) {
    std::string symbol = getCSymbol(contract.name);
    llvm::Function *entry = module.getFunction(symbol),
                   *measure = module.getFunction(symbol + "_workspace_size");
    llvm::Value *number = llvm::ConstantInt::get(
        llvm::Type::getInt32Ty(module.getContext()), index);
    interpose(entry, "moefuse_rt_object_call",
              {object, number, measure, entry});
    interpose(measure, "moefuse_rt_object_workspace_size",
              {object, number, measure});
  }
  return Error::success();
}

/// Optimizing a function of launches saves nanoseconds on each, and takes time
/// that is quadratic in their number. Each has two blocks.
static bool isTooLongToOptimize(const llvm::Function &function) {
  constexpr size_t kMaxLaunches = 128;
  return function.size() > 2 * kMaxLaunches + 1;
}

Expected<std::string> moe::emitObjectFile(const LoweredModule &lowered,
                                          StringRef cpu) {
  std::unique_ptr<llvm::TargetMachine> machine;
  if (Error error = createMachine(cpu).moveInto(machine))
    return error;
  ModuleOp source = *lowered.module;
  registerBuiltinDialectTranslation(*source.getContext());
  registerLLVMDialectTranslation(*source.getContext());
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(source, context, "moefuse");
  if (!module)
    return llvm::createStringError("cannot translate the module to LLVM IR");
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  module->setPICLevel(llvm::PICLevel::BigPIC);
  if (Error error = addManifest(*module, lowered))
    return error;
  // For debuggers and profilers.
  for (llvm::Function &function : *module)
    if (!function.isDeclaration())
      function.setUWTableKind(llvm::UWTableKind::Default);
  if (lowered.runsOnGPU && llvm::any_of(*module, isTooLongToOptimize))
    machine->setOptLevel(llvm::CodeGenOptLevel::None);
  else if (Error error = makeOptimizingTransformer(
               /*optLevel=*/2, /*sizeLevel=*/0, machine.get())(module.get()))
    return error;

  SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   llvm::CodeGenFileType::ObjectFile))
    return llvm::createStringError(
        "LLVM cannot write objects for this machine");
  passes.run(*module);
  return std::string(bytes);
}

//===- JIT.cpp - Loads the LLVM dialect into this process -----------------===//

#include "JIT.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/IR/Operation.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "moefuse/Runtime/ABI.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace mlir;

static void initializeProcess() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  // The engine looks among global symbols, and the host program need not have
  // linked these. If one is missing, the engine names what it cannot find.
  for (const char *library : {"libm.so.6", "libgcc_s.so.1"})
    llvm::sys::DynamicLibrary::LoadLibraryPermanently(library);
}

/// The runtime's symbols are not global when Python has loaded it.
static llvm::orc::SymbolMap
getRuntimeSymbols(llvm::orc::MangleAndInterner intern) {
  llvm::orc::SymbolMap symbols;
  auto add = [&](StringRef name, auto *function) {
    symbols[intern(name)] = {llvm::orc::ExecutorAddr::fromPtr(function),
                             llvm::JITSymbolFlags::Exported};
  };
  add("moefuse_rt_host_groups", moefuse_rt_host_groups);
  add("moefuse_rt_host_masked_groups", moefuse_rt_host_masked_groups);
  add("moefuse_rt_host_route", moefuse_rt_host_route);
  add("moefuse_rt_launch", moefuse_rt_launch);
  return symbols;
}

llvm::Expected<std::unique_ptr<ExecutionEngine>>
moe::createEngine(Operation *module, bool optimize) {
  static std::once_flag initialized;
  std::call_once(initialized, initializeProcess);
  registerBuiltinDialectTranslation(*module->getContext());
  registerLLVMDialectTranslation(*module->getContext());

  auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  host->setCodeGenOptLevel(optimize ? llvm::CodeGenOptLevel::Default
                                    : llvm::CodeGenOptLevel::None);
  auto machine = host->createTargetMachine();
  if (!machine)
    return machine.takeError();

  ExecutionEngineOptions options;
  options.enableGDBNotificationListener = false;
  options.enablePerfNotificationListener = false;
  auto optimizer = makeOptimizingTransformer(/*optLevel=*/2, /*sizeLevel=*/0,
                                             machine->get());
  if (optimize)
    options.transformer = optimizer;

  auto engine = ExecutionEngine::create(module, options, std::move(*machine));
  if (engine)
    (*engine)->registerSymbols(getRuntimeSymbols);
  return engine;
}

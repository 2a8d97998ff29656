//===- MoEOpt.cpp - The moe-opt tool --------------------------------------===//

#include "Support/CommandLine.h"
#include "Support/Outputs.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Bufferization/Pipelines/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "moefuse/Analysis/Limits.h"
#include "moefuse/Execution/ByteOrderMark.h"
#include "moefuse/Pipelines/Pipelines.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using llvm::Error;

/// Registers the upstream passes that the pipelines are made of, so that each
/// step can run alone. The rest would double the wheel; the plugin offers them.
static void registerUpstreamPasses() {
  registerCanonicalizer();
  registerCSE();
  registerInliner();
  registerSymbolDCE();

  bufferization::registerBufferizationPipelines();
  bufferization::registerBufferDeallocationSimplificationPass();
  bufferization::registerLowerDeallocationsPass();
  bufferization::registerOwnershipBasedBufferDeallocationPass();
  memref::registerExpandReallocPass();
  memref::registerExpandStridedMetadataPass();
  registerConvertLinalgToLoopsPass();
  registerPass([] { return createLowerAffinePass(); });
  registerPass([] { return createSCFToControlFlowPass(); });
}

/// What is not itself a file, such as /dev/stdout, is written through.
static Error writeResult(StringRef path, StringRef contents) {
  if (moe::isReplaceable(path))
    return moe::writeOutputs({{path, {contents}}});
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (!error) {
    stream << contents;
    stream.close();
    error = stream.error();
    stream.clear_error();
  }
  return error ? llvm::createFileError(path, error) : Error::success();
}

static LogicalResult checkNesting(llvm::MemoryBufferRef input) {
  if (isBytecode(input))
    return success();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(input), SMLoc());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  SourceMgrDiagnosticHandler handler(sources, &context);
  return moe::checkBracketDepth(sources, &context);
}

/// Upstream's driver would refuse a byte-order mark. It would also empty the
/// output before it begins, and delete it after an error.
static int optimize(StringRef input, StringRef output,
                    DialectRegistry &registry,
                    const MlirOptMainConfig &config) {
  if (input == "-" && llvm::sys::Process::StandardInIsUserInput())
    llvm::errs() << "moe-opt: reading from standard input\n";
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(input);
  if (!file)
    return moe::reportOutcome("moe-opt",
                              llvm::createFileError(input, file.getError()));
  auto buffer = moe::dropByteOrderMark(std::move(*file));
  if (failed(checkNesting(*buffer)))
    return EXIT_FAILURE;
  std::string result;
  llvm::raw_string_ostream buffered(result);
  if (failed(MlirOptMain(output == "-" ? llvm::outs()
                                       : static_cast<raw_ostream &>(buffered),
                         std::move(buffer), registry, config)))
    return EXIT_FAILURE;
  if (output == "-")
    return EXIT_SUCCESS;
  return moe::reportOutcome("moe-opt", writeResult(output, result));
}

extern "C" int moefuse_private_opt_main(int argc, char **argv) {
  DialectRegistry registry;
  moe::registerMoEDialects(registry);
  moe::registerMoEPasses();
  registerUpstreamPasses();
  moe::addVersionPrinter();
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "The moefuse optimizer\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM initialization(argc, argv);
  return optimize(input, output, registry, config);
}

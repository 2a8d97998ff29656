//===- MoEOpt.cpp - The moe-opt tool --------------------------------------===//

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Bufferization/Pipelines/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "moefuse/Pipelines/Pipelines.h"

using namespace mlir;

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

extern "C" int moefuse_private_opt_main(int argc, char **argv) {
  DialectRegistry registry;
  moe::registerMoEDialects(registry);
  moe::registerMoEPasses();
  registerUpstreamPasses();
  llvm::cl::AddExtraVersionPrinter(
      [](raw_ostream &os) { os << "moefuse " MOEFUSE_VERSION "\n"; });
  return asMainReturnCode(
      MlirOptMain(argc, argv, "The moefuse optimizer\n", registry));
}

//===- MoEOpt.cpp - The moe-opt tool --------------------------------------===//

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
}

extern "C" int moefuse_private_opt_main(int argc, char **argv) {
  DialectRegistry registry;
  moe::registerMoEDialects(registry);
  moe::registerMoEPasses();
  registerUpstreamPasses();
  return asMainReturnCode(
      MlirOptMain(argc, argv, "The moefuse optimizer\n", registry));
}

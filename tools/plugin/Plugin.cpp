//===- Plugin.cpp - The dialect and its passes, for a stock mlir-opt ------===//

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "moefuse/Pipelines/Pipelines.h"

using namespace mlir;

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "MoEFuse", MOEFUSE_VERSION,
      [](DialectRegistry *registry) { moe::registerMoEDialects(*registry); }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "MoEFuse", MOEFUSE_VERSION,
          moe::registerMoEPasses};
}

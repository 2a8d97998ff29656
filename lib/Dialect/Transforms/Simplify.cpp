//===- Simplify.cpp - The form that differentiation and fusion expect -----===//

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "moefuse/Dialect/Transforms/Passes.h"

void mlir::moe::buildSimplifyPipeline(OpPassManager &pm) {
  // Earlier fusion may have been for another target, or less strict.
  pm.addPass(createInlineFusedPass());
  pm.addPass(createInlinerPass());
  pm.addPass(createSymbolDCEPass());
  // CSE makes equal groups one value, which canonicalization then relies on.
  pm.addPass(createCSEPass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

//===- Passes.h - Passes within the moe dialect -----------------*- C++ -*-===//

#ifndef MOEFUSE_DIALECT_TRANSFORMS_PASSES_H
#define MOEFUSE_DIALECT_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moefuse/Dialect/Transforms/Passes.h.inc"

/// Inlines calls and moe.fused, drops private functions and canonicalizes.
void buildSimplifyPipeline(OpPassManager &pm);

} // namespace mlir::moe

#endif // MOEFUSE_DIALECT_TRANSFORMS_PASSES_H

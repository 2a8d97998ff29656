//===- Passes.h - From StableHLO to the moe dialect -------------*- C++ -*-===//

#ifndef MOEFUSE_CONVERSION_STABLEHLOTOMOE_PASSES_H
#define MOEFUSE_CONVERSION_STABLEHLOTOMOE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moefuse/Conversion/StableHLOToMoE/Passes.h.inc"

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_STABLEHLOTOMOE_PASSES_H

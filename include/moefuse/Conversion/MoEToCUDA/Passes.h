//===- Passes.h - From the moe dialect to runtime calls ---------*- C++ -*-===//

#ifndef MOEFUSE_CONVERSION_MOETOCUDA_PASSES_H
#define MOEFUSE_CONVERSION_MOETOCUDA_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moefuse/Conversion/MoEToCUDA/Passes.h.inc"

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_MOETOCUDA_PASSES_H

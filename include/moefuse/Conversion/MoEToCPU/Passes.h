//===- Passes.h - Lowers the moe dialect for the CPU ------------*- C++ -*-===//

#ifndef MOEFUSE_CONVERSION_MOETOCPU_PASSES_H
#define MOEFUSE_CONVERSION_MOETOCPU_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moefuse/Conversion/MoEToCPU/Passes.h.inc"

/// Lowers a module without calls or moe.fused to the LLVM dialect and the
/// symbols of Runtime/ABI.h. The result calls only libc, libm and the runtime.
void buildLowerToCPUPipeline(OpPassManager &pm);

/// Adds the dialects and external models that the pipeline needs.
void registerMoEToCPUDependencies(DialectRegistry &registry);

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_MOETOCPU_PASSES_H

//===- Passes.h - Lowers the moe dialect for the CPU ------------*- C++ -*-===//

#ifndef MOEFUSE_CONVERSION_MOETOCPU_PASSES_H
#define MOEFUSE_CONVERSION_MOETOCPU_PASSES_H

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace mlir::moe {

/// Lowers a module without calls or moe.fused to the LLVM dialect and the
/// symbols of Runtime/ABI.h. The result calls only libc, libm and the runtime.
void buildLowerToCPUPipeline(OpPassManager &pm);

/// Registers that pipeline's own passes, and none of upstream's.
void registerMoEToCPUPasses();

/// Adds the dialects and external models that the pipeline needs.
void registerMoEToCPUDependencies(DialectRegistry &registry);

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_MOETOCPU_PASSES_H

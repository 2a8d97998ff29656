//===- JIT.h - Loads the LLVM dialect into this process ---------*- C++ -*-===//

#ifndef MOEFUSE_LIB_EXECUTION_JIT_H
#define MOEFUSE_LIB_EXECUTION_JIT_H

#include "mlir/ExecutionEngine/ExecutionEngine.h"

namespace mlir::moe {

/// The code may call the runtime, libc and libm. `optimize` is for code that
/// computes: code that only launches kernels is not worth the time.
llvm::Expected<std::unique_ptr<ExecutionEngine>> createEngine(Operation *module,
                                                              bool optimize);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_EXECUTION_JIT_H

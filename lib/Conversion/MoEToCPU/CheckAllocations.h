//===- CheckAllocations.h - Fails a call that lacks memory ------*- C++ -*-===//

#ifndef MOEFUSE_CONVERSION_MOETOCPU_CHECKALLOCATIONS_H
#define MOEFUSE_CONVERSION_MOETOCPU_CHECKALLOCATIONS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::moe {

/// Where a memref.alloc fails, in `function` or in an outlined loop that it
/// calls, makes it free what it holds and return MOEFUSE_RT_FAILED. Its one
/// result must be the i32 status.
void checkAllocations(func::FuncOp function);

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_MOETOCPU_CHECKALLOCATIONS_H

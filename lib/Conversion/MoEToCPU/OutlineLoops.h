//===- OutlineLoops.h - Gives each nest of loops a function -----*- C++ -*-===//

#ifndef MOEFUSE_CONVERSION_MOETOCPU_OUTLINELOOPS_H
#define MOEFUSE_CONVERSION_MOETOCPU_OUTLINELOOPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::moe {

/// Replaces each outermost scf.for and scf.if that has no results with a call.
/// Returns the new functions, of which equal loops share one. LLVM may not
/// inline them, since its time is quadratic in a function's loops.
SmallVector<func::FuncOp> outlineLoops(ArrayRef<func::FuncOp> callers);

/// Whether `op` is such a call. Its result is an i32 status.
bool callsOutlinedLoop(Operation *op);

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_MOETOCPU_OUTLINELOOPS_H

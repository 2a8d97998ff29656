//===- ScalarOps.h - What an activation's region may hold -------*- C++ -*-===//

#ifndef MOEFUSE_DIALECT_IR_SCALAROPS_H
#define MOEFUSE_DIALECT_IR_SCALAROPS_H

#include "mlir/Support/LLVM.h"

namespace mlir {
class Block;
class Operation;
} // namespace mlir

namespace mlir::moe {

/// Of one region. A kernel repeats them for each value that a thread holds, and
/// NVRTC's time grows faster than their number.
constexpr size_t kMaxScalarOps = 512;

/// How many ops of a region's body count towards that limit.
size_t countScalarOps(Block &body);

/// Checks one op of a region. Backends may rely on all of this:
///   - it is in ScalarOps.cpp's list, with no fastmath flag or rounding mode;
///   - its values are f32 or i1, and it compares no i1 as signed;
///   - except that arith.truncf, arith.constant and arith.uitofp may make a
///     bf16 or an f16, which arith.extf alone takes.
LogicalResult verifyScalarOp(Operation *op);

} // namespace mlir::moe

#endif // MOEFUSE_DIALECT_IR_SCALAROPS_H

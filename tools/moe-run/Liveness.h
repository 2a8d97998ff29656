//===- Liveness.h - Which values a block's results depend on ----*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_LIVENESS_H
#define MOEFUSE_TOOLS_MOE_RUN_LIVENESS_H

#include "mlir/IR/Block.h"
#include "mlir/IR/ValueRange.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::moe {

/// The values that the `wanted` operands of a block's terminator are computed
/// from. The compiler drops the rest, so nothing ties their row counts to the
/// others', and they may be impossible to evaluate.
class Liveness {
public:
  Liveness(Block &block, const llvm::BitVector &wanted) { add(block, wanted); }

  /// An activation reads an input if its region's arguments for it are live.
  bool isAnyLive(ValueRange values) const;
  llvm::BitVector getLiveResults(Operation *op) const;

private:
  void add(Block &block, const llvm::BitVector &wanted);
  void addOperands(Operation *op);

  DenseSet<Value> live;
};

/// The one block of the function that `op` calls, or null.
Block *getCalledBlock(Operation *op);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_LIVENESS_H

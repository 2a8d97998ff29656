//===- Grid.h - Evaluates an activation at each point -----------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_GRID_H
#define MOEFUSE_TOOLS_MOE_RUN_GRID_H

#include "Tensor.h"
#include "moefuse/Dialect/IR/MoE.h"

namespace mlir::moe {

/// How an input or a result of an activation lies on the grid.
struct Port {
  Role role;
  Tensor tensor;
  /// False for an input that no wanted result depends on, which counts as 0.
  bool isRead = true;
  /// For a summed result, its elements before rounding.
  std::vector<double> sums = {};

  /// The flat index of a point's value: for a pair, its gate (`part` 0) or up.
  int64_t locate(int64_t group, int64_t row, int64_t column, int part,
                 int64_t width, int64_t pairBlock) const {
    switch (role) {
    case Role::Each:
      return row * width + column;
    case Role::Pair:
      return row * 2 * width + (column / pairBlock * 2 + part) * pairBlock +
             column % pairBlock;
    case Role::Row:
      return row;
    case Role::Group:
      return tensor.getShape().size() == 1 ? group : group * width + column;
    }
    llvm_unreachable("unknown role");
  }
  int getParts() const { return role == Role::Pair ? 2 : 1; }
};

/// Writes `results` in the rows whose group is not -1.
Error evaluateGrid(ActivationOp op, ArrayRef<Port> inputs,
                   MutableArrayRef<Port> results, ArrayRef<int64_t> groupOfRow);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_GRID_H

//===- ScalarFunction.h - An activation's region in float64 -----*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_SCALARFUNCTION_H
#define MOEFUSE_TOOLS_MOE_RUN_SCALARFUNCTION_H

#include "Tensor.h"

#include <functional>

namespace mlir {
class Block;
} // namespace mlir

namespace mlir::moe {

/// Evaluates a block of arith and math ops. Only a truncf rounds. Truth values
/// are 0 and 1.
class ScalarFunction {
public:
  static Expected<ScalarFunction> create(Block &block);

  /// Takes the block's arguments in `values`, and leaves the yielded values.
  void evaluate(SmallVectorImpl<double> &values) const;

  /// An op, which ignores the operands that it does not have.
  using Operator = std::function<double(double, double, double)>;

private:
  /// Values are numbered in order of definition.
  struct Step {
    Operator apply;
    unsigned operands[3] = {};
  };
  std::vector<Step> steps;
  SmallVector<unsigned> yielded;
};

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_SCALARFUNCTION_H

//===- Grid.cpp - Evaluates an activation at each point -------------------===//

#include "Grid.h"

#include "ScalarFunction.h"

using namespace mlir;
using namespace mlir::moe;

Error moe::evaluateGrid(ActivationOp op, ArrayRef<Port> inputs,
                        MutableArrayRef<Port> results,
                        ArrayRef<int64_t> groupOfRow) {
  auto function = ScalarFunction::create(op.getRegion().front());
  if (!function)
    return function.takeError();
  int64_t width = op.getWidth();
  int64_t pairBlock = op.getInterleave().value_or(width);
  SmallVector<double> scalars;
  auto evaluatePoint = [&](int64_t group, int64_t row, int64_t column) {
    scalars.clear();
    for (const Port &port : inputs)
      for (int part = 0; part < port.getParts(); ++part)
        scalars.push_back(port.isRead
                              ? port.tensor.load(port.locate(
                                    group, row, column, part, width, pairBlock))
                              : 0);
    function->evaluate(scalars);
    const double *yielded = scalars.data();
    for (Port &port : results) {
      for (int part = 0; part < port.getParts(); ++part, ++yielded) {
        int64_t index = port.locate(group, row, column, part, width, pairBlock);
        if (port.sums.empty())
          port.tensor.store(index, *yielded);
        else
          port.sums[index] += *yielded;
      }
    }
  };
  for (auto [row, group] : llvm::enumerate(groupOfRow))
    if (group >= 0)
      for (int64_t column = 0; column < width; ++column)
        evaluatePoint(group, row, column);

  for (Port &port : results)
    for (auto [index, sum] : llvm::enumerate(port.sums))
      port.tensor.store(index, sum);
  return Error::success();
}

//===- RowCounts.h - Which values have equal row counts ---------*- C++ -*-===//

#ifndef MOEFUSE_ANALYSIS_ROWCOUNTS_H
#define MOEFUSE_ANALYSIS_ROWCOUNTS_H

#include "mlir/IR/Value.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <optional>

namespace mlir::moe {

/// A row count: a constant, or the first extent of a function argument.
struct RowCount {
  std::optional<int64_t> constant;
  /// The first tensor argument with this row count, unless it is a constant.
  BlockArgument argument;
};

/// Sorts the tensors and groups values of a function into classes that the moe
/// ops require to have one row count. Looks inside moe.fused.
class RowCounts {
public:
  /// Fails with a diagnostic if a class holds two different constants.
  static FailureOr<RowCounts> compute(FunctionOpInterface function);

  /// The rows of a tensor (its first extent), or those that a groups value
  /// divides. Nothing if neither a constant nor an argument determines them.
  std::optional<RowCount> lookup(Value value) const;

private:
  DenseMap<Value, RowCount> counts;
};

} // namespace mlir::moe

#endif // MOEFUSE_ANALYSIS_ROWCOUNTS_H

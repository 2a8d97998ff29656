//===- Integers.h - The values of shapes and indices ------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_INTEGERS_H
#define MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_INTEGERS_H

#include "GenericOp.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::moe::hlo {

/// A constant, or else the dynamic row count of a tensor.
struct Number {
  int64_t constant = 0;
  Value rowsOf;
};

/// With symbolic rows, JAX computes shapes, bounds and column indices as
/// tensors. This evaluates them, and tracks which row counts are equal.
class Integers {
public:
  /// Takes each op of a block in turn.
  void read(const GenericOp &op);

  /// Empty if the elements are not known.
  ArrayRef<Number> lookup(Value tensor) const;
  /// Nothing unless all elements are constants.
  std::optional<List> lookupConstants(Value tensor) const;
  /// Whether `number` is known to be this extent of `tensor`.
  bool isExtent(Number number, Value tensor, unsigned dimension) const;

  void equateRows(Value a, Value b) { rows.unionSets(a, b); }
  bool haveEqualRows(Value a, Value b) const;

  /// Whether `op` only computes a known tensor, or the condition of a
  /// redundant assertion.
  bool isKnown(Operation *op) const { return known.contains(op); }
  /// Whether `op` only asserts that there are rows, or that two row counts are
  /// equal. Compiled code needs no rows, and compares the counts itself.
  bool isRedundantAssertion(Operation *op) const {
    return assertions.contains(op);
  }

private:
  using Numbers = SmallVector<Number, 2>;

  FailureOr<Numbers> evaluate(const GenericOp &op) const;
  void readAssertion(const GenericOp &op);

  DenseMap<Value, Numbers> values;
  llvm::EquivalenceClasses<Value> rows;
  DenseSet<Operation *> known, assertions;
};

/// The value of a stablehlo.constant.
FailureOr<DenseElementsAttr> readConstant(const GenericOp &op);

enum class Direction { EQ, NE, GE, GT, LE, LT };

/// The direction of a stablehlo.compare.
FailureOr<Direction> readComparison(const GenericOp &op);

} // namespace mlir::moe::hlo

#endif // MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_INTEGERS_H

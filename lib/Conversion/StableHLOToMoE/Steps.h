//===- Steps.h - What an op is inside an activation -------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_STEPS_H
#define MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_STEPS_H

#include "Integers.h"
#include "mlir/IR/Builders.h"

#include <functional>

namespace mlir::moe::hlo {

/// Builds an op's scalar from those of its operands. Floats are f32.
using ScalarRule = std::function<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Which columns of a matrix are meant.
enum class Side : unsigned { Whole, Gate, Up };

/// Where a pair's sides lie.
enum class PairLayout { Halves, Alternating };

/// What a tensor's elements depend on.
enum class Variation { None, ByRow, ByPoint };

/// An op that an activation can hold.
struct Step {
  enum Kind {
    /// Applies `rule` to the operands.
    Map,
    /// Has the operand's scalar, in another shape.
    Alias,
    /// Is one `side` of the operand.
    Half,
    /// Has its two operands as its sides. A null one stands for zeros.
    Join,
    /// Sums each row of the operand. Only an activation's result can.
    RowSum
  };

  Step(Kind kind, ValueRange operands) : kind(kind), operands(operands) {}

  Kind kind;
  SmallVector<Value, 3> operands;
  ScalarRule rule;
  Side side = Side::Whole;
  PairLayout layout = PairLayout::Halves;

  Variation variation = Variation::None;
  /// The one value of a constant, however it was broadcast and converted.
  std::optional<double> splat;
  /// Whether it depends on a Join of its own width, so that it has a scalar for
  /// each side and none for the whole.
  bool isPair = false;
};

/// The steps among a block's ops.
class Steps {
public:
  explicit Steps(Integers &integers) : integers(integers) {}

  /// Takes each op of a block in turn, after `Integers` has.
  void read(const GenericOp &op);

  /// Null if `value` is not the result of a step.
  const Step *lookup(Value value) const;
  /// Likewise, and null for a sum: an activation can only take that as input.
  const Step *lookupInner(Value value) const;

  Variation getVariation(Value value) const;

private:
  FailureOr<Step> classify(const GenericOp &op);
  FailureOr<Step> readMap(const GenericOp &op);
  FailureOr<Step> readBroadcast(const GenericOp &op, bool isDynamic);
  FailureOr<Step> readReshape(const GenericOp &op, bool isDynamic);
  FailureOr<Step> readReduce(const GenericOp &op);
  LogicalResult readResultRows(const GenericOp &op, bool isDynamic);
  LogicalResult checkOperand(const GenericOp &op, Value operand) const;
  bool isZero(Value value) const;

  // In Columns.cpp.
  FailureOr<Step> readSlice(const GenericOp &op, bool isDynamic) const;
  FailureOr<Step> readGather(const GenericOp &op, bool isDynamic) const;
  FailureOr<Step> readConcatenate(const GenericOp &op) const;
  FailureOr<Step> readPad(const GenericOp &op) const;
  FailureOr<Step> readScatter(const GenericOp &op) const;

  Integers &integers;
  DenseMap<Value, Step> steps;
};

/// Whether `type` is [rows] or [rows, 1].
bool isColumn(RankedTensorType type);

/// Whether the op's one region adds its two arguments.
bool hasSumAsBody(const GenericOp &op);

// In Elementwise.cpp.

bool isElementwise(StringRef name);
/// Checks an elementwise op's operands, types and attributes.
FailureOr<ScalarRule> readElementwise(const GenericOp &op);
/// Builds a constant for a tensor of `type`.
ScalarRule getConstantRule(double value, Type type);

} // namespace mlir::moe::hlo

#endif // MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_STEPS_H

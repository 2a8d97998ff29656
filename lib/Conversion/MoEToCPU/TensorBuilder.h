//===- TensorBuilder.h - Builds loops over slices of tensors ----*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_MOETOCPU_TENSORBUILDER_H
#define MOEFUSE_LIB_CONVERSION_MOETOCPU_TENSORBUILDER_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::moe {

/// What a slice takes of one dimension. Without a size it takes one index, and
/// drops the dimension.
struct Interval {
  OpFoldResult start, size = {};
};

/// An operand of a linalg.generic, and the element that each iteration uses.
struct Access {
  Value tensor;
  SmallVector<AffineExpr, 2> indices;
};

/// Short spellings of the tensor, linalg and scf ops that the lowerings build.
class TensorBuilder : public ImplicitLocOpBuilder {
public:
  using Values = SmallVector<Value>;
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value index(int64_t value);
  Value index(OpFoldResult value);
  /// The first extent of a tensor or a memref.
  OpFoldResult getRows(Value shaped);
  /// (`value` + `offset`) / `divisor`, rounded down. Constant if `value` is.
  OpFoldResult addAndDivide(OpFoldResult value, int64_t offset,
                            int64_t divisor);
  /// `value` * `factor`. Constant if `value` is.
  OpFoldResult multiply(OpFoldResult value, int64_t factor);

  /// Widens or rounds a float scalar.
  Value convert(Value scalar, Type type);

  Value empty(ArrayRef<OpFoldResult> sizes, Type elementType);
  Value zeros(ArrayRef<OpFoldResult> sizes, Type elementType);
  /// `rows` is the first extent, if the type leaves that open.
  Value zerosOfType(Type type, OpFoldResult rows);

  /// The tensor in a memref, which no other tensor may stand for.
  Value view(Value buffer, bool writable = false);

  /// `window` covers the leading dimensions; the others are taken whole.
  Value slice(Value tensor, ArrayRef<Interval> window);
  Value insert(Value part, Value tensor, ArrayRef<Interval> window);

  /// One expert's matrix, from a tensor of rank 3 or a memref of matrices.
  Value getMatrix(Value matrices, Value group);

  /// The rows of one group.
  Interval getSpan(Value spans, Value group);
  /// How many rows precede the dead ones at the end.
  Value getLiveRows(Value spans);

  /// Loops nest in the order of their dimensions, and those that the first
  /// output does not index are reductions. `body` takes one scalar for each
  /// input and output, and returns one for each output.
  Values generic(ArrayRef<Access> inputs, ArrayRef<Access> outputs,
                 function_ref<Values(ValueRange)> body);

  /// Converts every element of `source` to the type of `destination`.
  Value convertInto(const Access &source, const Access &destination);

  /// Adds `left` times `right` to `sums`, in f32.
  Value multiplyInto(const Access &left, const Access &right,
                     const Access &sums);

  /// An scf.for from 0 whose `body` takes the counter and the carried values.
  Values loop(int64_t end, int64_t step, ValueRange initial,
              function_ref<Values(Value, ValueRange)> body);
  Values loop(OpFoldResult end, int64_t step, ValueRange initial,
              function_ref<Values(Value, ValueRange)> body);

  /// The results of `body` if `condition` holds, and otherwise `values`.
  Values updateIf(Value condition, ValueRange values,
                  function_ref<Values()> body);

  /// Threads a tensor through `body`, once for each `size` indices of `extent`.
  /// The last block may be shorter.
  Value
  forEachBlock(OpFoldResult extent, int64_t size, Value initial,
               function_ref<Value(Value number, Interval block, Value)> body);

  /// Threads a tensor through `body`, once for each panel of `columns` columns.
  /// Each panel has a static width that suits a matmul's innermost loop.
  Value forEachPanel(int64_t columns, Value initial,
                     function_ref<Value(Interval panel, Value)> body);

  /// Threads values through `body`, once for each group that has rows.
  Values forEachGroup(
      Value spans, ValueRange initial,
      function_ref<Values(Value group, Interval rows, ValueRange)> body);
};

} // namespace mlir::moe

#endif // MOEFUSE_LIB_CONVERSION_MOETOCPU_TENSORBUILDER_H

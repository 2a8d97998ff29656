//===- Signature.h - What a compiled function accepts -----------*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_SIGNATURE_H
#define MOEFUSE_EXECUTION_SIGNATURE_H

#include "mlir/Support/LLVM.h"
#include "moefuse/Dialect/IR/RowExtent.h"
#include "moefuse/Runtime/ABI.h"
#include "moefuse/Runtime/KernelSpec.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir {
class FunctionOpInterface;
class Type;
} // namespace mlir

namespace mlir::moe {

/// Nothing if `elementType` cannot cross the C ABI.
std::optional<moefuse::DataType> getDataType(Type elementType);

/// Prints as "[2, 3]".
std::string formatShape(ArrayRef<int64_t> shape);

/// One moefuse_rt_tensor of a call. Indices count these, not values.
struct Parameter {
  /// What it holds of a value. A quantized one is its data, then its scale.
  enum class Part : uint8_t { Whole, Data, Scale };

  std::string name;
  moefuse::DataType type;
  /// As stored. With `rowsOf`, the first extent is a placeholder.
  SmallVector<int64_t> shape;
  /// The argument, perhaps this one, that gives the row count.
  std::optional<unsigned> rowsOf;
  /// Whether this is the table of a !moe.groups value.
  bool isGroups = false;
  /// Whether `data` is a host array of addresses, one for each expert.
  bool isPerExpert = false;
  /// For a result, the argument that may be the same tensor: a wgrad's addend,
  /// or a masked activation's destination.
  std::optional<unsigned> inPlace = {};
  /// Whether even the last stride is free, as it is for scales that are read.
  bool hasAnyStrides = false;
  Part part = Part::Whole;
  /// That of the quantized value, for both of its parts.
  std::optional<moefuse::Format> format = {};
  /// Whether this is the table of a !moe.routing value.
  bool isRouting = false;
  /// How the first extent follows from the row count of `rowsOf`.
  RowExtent extent = {};
  /// For an argument that gives a row count: the largest factor of any value
  /// that follows from it, those within the function included.
  int64_t largestFactor = 1;

  int64_t getFirstExtent(int64_t rows) const { return extent.apply(rows); }
};

struct Signature {
  std::string name;
  /// The arguments and then the results, as in a call.
  std::vector<Parameter> parameters;
  unsigned numArguments = 0;

  /// Fails with a diagnostic. The function must make no calls.
  static FailureOr<Signature> get(FunctionOpInterface function);

  ArrayRef<Parameter> getArguments() const {
    return ArrayRef(parameters).take_front(numArguments);
  }
  ArrayRef<Parameter> getResults() const {
    return ArrayRef(parameters).drop_front(numArguments);
  }

  /// The row count that a parameter's `rowsOf` gives, before any factor.
  int64_t getRows(const moefuse_rt_tensor *tensors,
                  const Parameter &parameter) const {
    return getRows(tensors, *parameter.rowsOf);
  }

  /// Checks the sizes of the arguments, which are all that a workspace's size
  /// depends on.
  llvm::Error checkArgumentSizes(const moefuse_rt_tensor *tensors) const;

  /// Checks the sizes, strides and addresses of the arguments and results, and
  /// that a result starts where no other tensor does, unless it may be in
  /// place.
  llvm::Error checkCall(const moefuse_rt_tensor *tensors) const;

  /// Checks what the !moe.groups and !moe.routing arguments hold, which
  /// compiled code trusts. They are in host memory and have passed the checks
  /// above.
  llvm::Error checkTables(const moefuse_rt_tensor *tensors) const;

private:
  int64_t getRows(const moefuse_rt_tensor *tensors, unsigned rowsOf) const {
    return tensors[rowsOf].sizes[0] - parameters[rowsOf].extent.offset;
  }

  /// A groups value, which divides `multiple` times the rows of `rowsOf`, or
  /// without that just `multiple` rows.
  struct Groups {
    int64_t count;
    bool isMasked;
    std::optional<unsigned> rowsOf;
    int64_t multiple;
    /// Its table, if it is an argument.
    std::optional<unsigned> argument;
  };
  int64_t getRows(const moefuse_rt_tensor *tensors, const Groups &groups) const;
  llvm::Error checkMaskedRows(const moefuse_rt_tensor *tensors) const;

  /// Those that are arguments or masked.
  std::vector<Groups> checkedGroups;
};

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_SIGNATURE_H

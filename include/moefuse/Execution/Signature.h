//===- Signature.h - What a compiled function accepts -----------*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_SIGNATURE_H
#define MOEFUSE_EXECUTION_SIGNATURE_H

#include "mlir/Support/LLVM.h"
#include "moefuse/Runtime/Contract.h"
#include "moefuse/Runtime/KernelSpec.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir {
class Type;
namespace func {
class FuncOp;
} // namespace func
} // namespace mlir

namespace mlir::moe {

/// Nothing if `elementType` cannot cross the C ABI.
std::optional<moefuse::DataType> getDataType(Type elementType);

/// Prints as "[2, 3]".
std::string formatShape(ArrayRef<int64_t> shape);

/// One moefuse_rt_tensor of a call, with what no check needs.
struct Parameter : moefuse::rt::TensorContract {
  /// What it holds of a value. A quantized one has its parts in this order.
  enum class Part : uint8_t { Whole, Data, Scale, GlobalScale };

  moefuse::DataType type = {};
  /// Whether this is the table of a !moe.groups value.
  bool isGroups = false;
  Part part = Part::Whole;
  /// That of the quantized value, for each of its parts.
  std::optional<moefuse::Format> format;

  bool holdsScales() const {
    return part == Part::Scale || part == Part::GlobalScale;
  }
};

/// The multiples, in bytes, that a function's launches need of a tensor's
/// address, and of all its strides but the last. 0 if any will do.
struct Alignment {
  int64_t address = 0, strides = 0;
};

struct Signature {
  std::string name;
  /// The arguments and then the results, as in a call.
  std::vector<Parameter> parameters;
  unsigned numArguments = 0;
  /// The same, as the runtime checks it.
  moefuse::rt::Contract contract;

  /// Fails with a diagnostic. The function must make no calls.
  static FailureOr<Signature> get(func::FuncOp function, bool runsOnGPU);

  ArrayRef<Parameter> getArguments() const {
    return ArrayRef(parameters).take_front(numArguments);
  }
  ArrayRef<Parameter> getResults() const {
    return ArrayRef(parameters).drop_front(numArguments);
  }

  /// The row count that a parameter's `rowsOf` gives, before any factor.
  int64_t getRows(const moefuse_rt_tensor *tensors,
                  const Parameter &parameter) const {
    return contract.getRows(tensors, *parameter.rowsOf);
  }

  /// See moefuse::rt::checkTables.
  llvm::Error checkTables(const moefuse_rt_tensor *tensors) const;
};

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_SIGNATURE_H

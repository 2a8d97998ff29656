//===- Signature.cpp - What a compiled function accepts -------------------===//

#include "moefuse/Execution/Signature.h"

#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Execution/Error.h"

using namespace mlir;
using namespace mlir::moe;
using llvm::Error;
using moefuse::DataType;

std::optional<DataType> moe::getDataType(Type elementType) {
  if (elementType.isBF16())
    return DataType::BF16;
  if (elementType.isF16())
    return DataType::F16;
  if (elementType.isF32())
    return DataType::F32;
  if (elementType.isSignlessInteger(32))
    return DataType::I32;
  if (elementType.isSignlessInteger(64))
    return DataType::I64;
  return std::nullopt;
}

std::string moe::formatShape(ArrayRef<int64_t> shape) {
  return llvm::formatv("[{0}]", llvm::iterator_range(shape));
}

//===----------------------------------------------------------------------===//
// Reading a signature
//===----------------------------------------------------------------------===//

static Parameter getParameter(Value value, const Twine &name,
                              const RowCounts &rowCounts) {
  RankedTensorType type = getStorageType(value.getType());
  Parameter parameter{name.str(), *getDataType(type.getElementType()),
                      llvm::to_vector(type.getShape()), std::nullopt,
                      isa<GroupsType>(value.getType())};
  if (type.hasStaticShape())
    return parameter;
  RowCount rows = *rowCounts.lookup(value);
  if (rows.constant)
    parameter.shape.front() = *rows.constant;
  else
    parameter.rowsOf = rows.argument.getArgNumber();
  return parameter;
}

FailureOr<Signature> Signature::get(FunctionOpInterface function) {
  FailureOr<RowCounts> rowCounts = checkEntry(function);
  if (failed(rowCounts))
    return failure();

  Signature signature;
  signature.name = function.getName();
  signature.numArguments = function.getNumArguments();
  for (BlockArgument argument : function.getArguments()) {
    unsigned number = argument.getArgNumber();
    auto named = dyn_cast<NameLoc>(argument.getLoc());
    signature.parameters.push_back(getParameter(
        argument,
        named ? named.getName().str() : "arg" + std::to_string(number),
        *rowCounts));
    std::optional<RowCount> rows = rowCounts->lookup(argument);
    if (rows && signature.parameters.back().isGroups)
      signature.groupTables.push_back(
          {number, rows->constant,
           rows->constant ? 0 : rows->argument.getArgNumber()});
  }
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    signature.parameters.push_back(getParameter(
        result.get(), "result" + Twine(result.getOperandNumber()), *rowCounts));
  return signature;
}

//===----------------------------------------------------------------------===//
// Checking a call
//===----------------------------------------------------------------------===//

static Error checkSizes(const Signature &signature,
                        const moefuse_rt_tensor *tensors, size_t index) {
  const Parameter &parameter = signature.parameters[index];
  const int64_t *sizes = tensors[index].sizes;
  size_t rank = parameter.shape.size();
  int64_t wanted[MOEFUSE_RT_MAX_RANK];
  std::copy_n(parameter.shape.data(), rank, wanted);

  std::string reason;
  if (parameter.rowsOf) {
    wanted[0] = tensors[*parameter.rowsOf].sizes[0];
    if (wanted[0] < 0 || wanted[0] > moefuse::kMaxRows)
      return invalidArgument("'{0}' must have 0 to {1} rows, but has {2}",
                             parameter.name, moefuse::kMaxRows, wanted[0]);
    if (sizes[0] != wanted[0])
      reason = ", with as many rows as '" +
               signature.parameters[*parameter.rowsOf].name + "'";
  }
  if (std::equal(sizes, sizes + rank, wanted))
    return Error::success();
  return invalidArgument("'{0}' must have shape {1}{2}, but has shape {3}",
                         parameter.name, formatShape({wanted, rank}), reason,
                         formatShape({sizes, rank}));
}

static Error checkMemory(const Parameter &parameter,
                         const moefuse_rt_tensor &tensor, bool isResult) {
  size_t rank = parameter.shape.size();
  if (std::count(tensor.sizes, tensor.sizes + rank, 0))
    return Error::success();

  int64_t width = moefuse::getByteWidth(parameter.type);
  if (!tensor.data || reinterpret_cast<uintptr_t>(tensor.data) % width)
    return invalidArgument("'{0}' must have a non-null address that is a "
                           "multiple of {1}, but has {2:x}",
                           parameter.name, width,
                           reinterpret_cast<uintptr_t>(tensor.data));

  auto refuse = [&](const char *wanted) {
    return invalidArgument(
        "'{0}' must have {1}, but has shape {2} and strides {3}",
        parameter.name, wanted, formatShape({tensor.sizes, rank}),
        formatShape({tensor.strides, rank}));
  };
  for (size_t dim = 0; dim < rank; ++dim) {
    int64_t stride = tensor.strides[dim];
    if (tensor.sizes[dim] == 1)
      continue;
    if (dim == rank - 1 && stride != 1)
      return refuse("a last stride of 1");
    if (dim == 0 && parameter.isGroups && stride != 2)
      return refuse("no gaps between its rows");
    if (stride < 0)
      return refuse("no negative stride");
    if (isResult && dim < rank - 1 && stride < tensor.sizes[rank - 1])
      return refuse("rows that do not overlap");
  }
  return Error::success();
}

Error Signature::checkArgumentSizes(const moefuse_rt_tensor *tensors) const {
  for (size_t index = 0; index < numArguments; ++index)
    if (Error error = checkSizes(*this, tensors, index))
      return error;
  return Error::success();
}

Error Signature::checkGroupTables(const moefuse_rt_tensor *tensors) const {
  for (const GroupTable &table : groupTables) {
    const moefuse_rt_tensor &tensor = tensors[table.argument];
    StringRef name = parameters[table.argument].name;
    int64_t end = 0;
    for (int64_t entry = 0; entry < tensor.sizes[0]; ++entry) {
      const int32_t *span = static_cast<int32_t *>(tensor.data) + 2 * entry;
      if (span[0] != end || span[1] < 0)
        return invalidArgument(
            "entry {0} of '{1}' must start at row {2} and have no negative "
            "length, but starts at {3} and has length {4}",
            entry, name, end, span[0], span[1]);
      end += span[1];
    }
    int64_t rows = table.rows ? *table.rows : tensors[table.rowsOf].sizes[0];
    if (end != rows)
      return invalidArgument("'{0}' must cover {1} rows, but covers {2}", name,
                             rows, end);
  }
  return Error::success();
}

Error Signature::checkCall(const moefuse_rt_tensor *tensors) const {
  for (size_t index = 0, end = parameters.size(); index < end; ++index) {
    if (Error error = checkSizes(*this, tensors, index))
      return error;
    if (Error error = checkMemory(parameters[index], tensors[index],
                                  index >= numArguments))
      return error;
  }
  return Error::success();
}

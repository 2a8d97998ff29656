//===- Signature.cpp - What a compiled function accepts -------------------===//

#include "moefuse/Execution/Signature.h"

#include "moefuse/Analysis/RowCounts.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Execution/Error.h"

using namespace mlir;
using namespace mlir::moe;
using llvm::Error;
using moefuse::DataType;

StringRef moe::getName(DataType type) {
  switch (type) {
  case DataType::BF16:
    return "bf16";
  case DataType::F16:
    return "f16";
  case DataType::F32:
    return "f32";
  case DataType::I32:
    return "i32";
  case DataType::I64:
    return "i64";
  }
  llvm_unreachable("unknown data type");
}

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

static FailureOr<Parameter> getParameter(Value value, std::string name,
                                         const RowCounts &rowCounts) {
  if (auto groups = dyn_cast<GroupsType>(value.getType()))
    return Parameter{name, DataType::I32, {groups.getCount() + 1, 2}, {}};

  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  std::optional<DataType> type =
      tensor ? getDataType(tensor.getElementType()) : std::nullopt;
  if (!type || tensor.getRank() > MOEFUSE_RT_MAX_RANK ||
      tensor.getNumDynamicDims() >
          (tensor.getRank() > 0 && tensor.isDynamicDim(0)))
    return emitError(value.getLoc())
           << "'" << name << "' must be a tensor of bf16, f16, f32, i32 or i64 "
           << "with at most " << MOEFUSE_RT_MAX_RANK << " extents, of which "
           << "only the first is dynamic, but is " << value.getType();

  Parameter parameter{name, *type, llvm::to_vector(tensor.getShape()), {}};
  if (tensor.hasStaticShape())
    return parameter;
  std::optional<RowCount> rows = rowCounts.lookup(value);
  if (!rows)
    return emitError(value.getLoc())
           << "no argument determines the row count of '" << name << "'";
  if (rows->constant)
    parameter.shape.front() = *rows->constant;
  else
    parameter.rowsOf = rows->argument.getArgNumber();
  return parameter;
}

FailureOr<Signature> Signature::get(FunctionOpInterface function) {
  if (!function.getFunctionBody().hasOneBlock())
    return function.emitOpError("must have one block, but has ")
           << function.getFunctionBody().getBlocks().size();
  FailureOr<RowCounts> rowCounts = RowCounts::compute(function);
  if (failed(rowCounts))
    return failure();

  Signature signature{function.getName().str(), {}, function.getNumArguments()};
  auto add = [&](Value value, const Twine &name) {
    FailureOr<Parameter> parameter =
        getParameter(value, name.str(), *rowCounts);
    if (succeeded(parameter))
      signature.parameters.push_back(std::move(*parameter));
    return LogicalResult(parameter);
  };
  for (BlockArgument argument : function.getArguments()) {
    auto named = dyn_cast<NameLoc>(argument.getLoc());
    if (failed(named ? add(argument, named.getName().getValue())
                     : add(argument, "arg" + Twine(argument.getArgNumber()))))
      return failure();
  }
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (failed(add(result.get(), "result" + Twine(result.getOperandNumber()))))
      return failure();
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

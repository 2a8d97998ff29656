//===- Signature.cpp - What a compiled function accepts -------------------===//

#include "moefuse/Execution/Signature.h"

#include "moefuse/Analysis/Names.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Dialect/IR/RuntimeFormat.h"
#include "moefuse/Execution/Error.h"

using namespace mlir;
using namespace mlir::moe;
using llvm::Error;
using moefuse::DataType;
using Part = Parameter::Part;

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
  if (isa<Float8E4M3FNType>(elementType))
    return DataType::E4M3;
  if (isa<Float8E5M2Type>(elementType))
    return DataType::E5M2;
  if (isa<Float8E8M0FNUType>(elementType))
    return DataType::E8M0;
  if (elementType.isSignlessInteger(8))
    return DataType::U8;
  return std::nullopt;
}

std::string moe::formatShape(ArrayRef<int64_t> shape) {
  return llvm::formatv("[{0}]", llvm::iterator_range(shape));
}

namespace {

/// Lists the parameters of a function's values.
class ParameterReader {
public:
  ParameterReader(func::FuncOp function, const RowCounts &rowCounts)
      : rowCounts(rowCounts) {
    unsigned next = 0;
    for (Type type : function.getArgumentTypes()) {
      indices.push_back(next);
      next += getStorageTypes(type).size();
    }
  }

  /// That of the argument's first parameter.
  unsigned getIndex(BlockArgument argument) const {
    return indices[argument.getArgNumber()];
  }

  SmallVector<Parameter, 3> read(Value value, const std::string &name) const;

private:
  /// Without an `extent`, the first one follows from the rows as the value's.
  Parameter readTensor(Value value, std::string name, RankedTensorType type,
                       std::optional<RowExtent> extent) const;

  const RowCounts &rowCounts;
  SmallVector<unsigned> indices;
};

} // namespace

Parameter ParameterReader::readTensor(Value value, std::string name,
                                      RankedTensorType type,
                                      std::optional<RowExtent> extent) const {
  Parameter parameter;
  parameter.name = std::move(name);
  parameter.type = *getDataType(type.getElementType());
  parameter.elementBytes = moefuse::getByteWidth(parameter.type);
  parameter.shape = type.getShape().vec();
  parameter.isGroups = isa<GroupsType>(value.getType());
  parameter.isRouting = isa<RoutingType>(value.getType());
  parameter.isPerExpert = isPerExpert(type);
  parameter.mustBeContiguous = parameter.isGroups || parameter.isRouting;
  if (type.hasStaticShape())
    return parameter;
  RowCount rows = *rowCounts.lookup(value);
  RowExtent first = extent ? extent->scaledBy(rows.extent.factor) : rows.extent;
  if (rows.constant) {
    parameter.shape.front() = first.apply(*rows.constant);
    return parameter;
  }
  parameter.rowsOf = getIndex(rows.argument);
  parameter.extent = {first.factor, first.offset, first.divisor};
  return parameter;
}

static Part getPart(StoredTensor::Kind kind) {
  switch (kind) {
  case StoredTensor::Kind::Data:
    return Part::Data;
  case StoredTensor::Kind::Scale:
    return Part::Scale;
  case StoredTensor::Kind::GlobalScale:
    return Part::GlobalScale;
  }
  llvm_unreachable("unknown kind");
}

SmallVector<Parameter, 3> ParameterReader::read(Value value,
                                                const std::string &name) const {
  auto type = dyn_cast<QuantizedType>(value.getType());
  if (!type)
    return {
        readTensor(value, name, getStorageType(value.getType()), std::nullopt)};
  SmallVector<Parameter, 3> parts;
  for (const StoredTensor &tensor : type.getStoredTensors()) {
    Parameter &parameter = parts.emplace_back(readTensor(
        value, name + "." + tensor.name.str(), tensor.type, tensor.rowExtent));
    parameter.part = getPart(tensor.kind);
    parameter.format = getRuntimeFormat(type);
  }
  parts.front().mustBeContiguous = type.isTokenMajor();
  return parts;
}

FailureOr<Signature> Signature::get(func::FuncOp function, bool runsOnGPU) {
  FailureOr<RowCounts> rowCounts = checkEntry(function);
  if (failed(rowCounts))
    return failure();

  Signature signature;
  signature.name = function.getName();
  std::vector<Parameter> &parameters = signature.parameters;
  std::vector<moefuse::rt::GroupsContract> checkedGroups;
  ParameterReader reader(function, *rowCounts);
  auto addGroups = [&](Value value, std::optional<unsigned> argument) {
    auto type = dyn_cast<GroupsType>(value.getType());
    std::optional<RowCount> rows = rowCounts->lookup(value);
    if (!type || !rows || !(argument || type.isMasked()))
      return;
    checkedGroups.push_back(
        {type.getCount(), type.isMasked(),
         rows->constant ? std::nullopt
                        : std::optional(reader.getIndex(rows->argument)),
         rows->constant.value_or(rows->extent.factor), argument});
  };
  for (BlockArgument argument : function.getArguments()) {
    std::string name = getArgumentName(function, argument.getArgNumber());
    for (Parameter &parameter : reader.read(argument, name)) {
      parameter.hasAnyStrides =
          parameter.holdsScales() || isOnlyStaticScale(argument);
      parameters.push_back(std::move(parameter));
    }
    unsigned index = reader.getIndex(argument);
    parameters[index].largestFactor = rowCounts->getLargestFactor(argument);
    addGroups(argument, index);
  }
  for (GroupsOp groups : function.getFunctionBody().getOps<GroupsOp>())
    addGroups(groups, std::nullopt);
  signature.numArguments = parameters.size();
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    std::string name = getResultName(function, result.getOperandNumber());
    for (Parameter &parameter : reader.read(result.get(), name)) {
      parameter.mustBeContiguous |= parameter.holdsScales();
      parameters.push_back(std::move(parameter));
    }
    if (BlockArgument argument = findInPlaceAddend(result.get()))
      parameters.back().inPlace = reader.getIndex(argument);
  }
  signature.contract = {signature.name,
                        {parameters.begin(), parameters.end()},
                        signature.numArguments,
                        std::move(checkedGroups),
                        runsOnGPU};
  return signature;
}

Error Signature::checkTables(const moefuse_rt_tensor *tensors) const {
  return checkRuntime(moefuse::rt::checkTables(contract, tensors));
}

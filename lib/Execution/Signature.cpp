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
  return std::nullopt;
}

std::string moe::formatShape(ArrayRef<int64_t> shape) {
  return llvm::formatv("[{0}]", llvm::iterator_range(shape));
}

//===----------------------------------------------------------------------===//
// Reading a signature
//===----------------------------------------------------------------------===//

namespace {

/// Lists the parameters of a function's values.
class ParameterReader {
public:
  ParameterReader(FunctionOpInterface function, const RowCounts &rowCounts)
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

  SmallVector<Parameter, 2> read(Value value, const std::string &name) const;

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
  Parameter parameter{std::move(name),
                      *getDataType(type.getElementType()),
                      llvm::to_vector(type.getShape()),
                      std::nullopt,
                      isa<GroupsType>(value.getType()),
                      isPerExpert(type)};
  parameter.isRouting = isa<RoutingType>(value.getType());
  if (type.hasStaticShape())
    return parameter;
  RowCount rows = *rowCounts.lookup(value);
  RowExtent first = extent ? extent->scaledBy(rows.extent.factor) : rows.extent;
  if (rows.constant) {
    parameter.shape.front() = first.apply(*rows.constant);
    return parameter;
  }
  parameter.rowsOf = getIndex(rows.argument);
  parameter.extent = first;
  return parameter;
}

SmallVector<Parameter, 2> ParameterReader::read(Value value,
                                                const std::string &name) const {
  auto type = dyn_cast<QuantizedType>(value.getType());
  if (!type)
    return {
        readTensor(value, name, getStorageType(value.getType()), std::nullopt)};
  Parameter data = readTensor(value, name + ".data", type.getDataType(),
                              type.getDataRowExtent());
  Parameter scale = readTensor(value, name + ".scale", type.getScaleType(),
                               type.getScaleRowExtent());
  data.part = Part::Data;
  scale.part = Part::Scale;
  data.format = scale.format = getRuntimeFormat(type);
  return {data, scale};
}

FailureOr<Signature> Signature::get(FunctionOpInterface function) {
  FailureOr<RowCounts> rowCounts = checkEntry(function);
  if (failed(rowCounts))
    return failure();

  Signature signature;
  signature.name = function.getName();
  std::vector<Parameter> &parameters = signature.parameters;
  ParameterReader reader(function, *rowCounts);
  auto addGroups = [&](Value value, std::optional<unsigned> argument) {
    auto type = dyn_cast<GroupsType>(value.getType());
    std::optional<RowCount> rows = rowCounts->lookup(value);
    if (!type || !rows || !(argument || type.isMasked()))
      return;
    signature.checkedGroups.push_back(
        {type.getCount(), type.isMasked(),
         rows->constant ? std::nullopt
                        : std::optional(reader.getIndex(rows->argument)),
         rows->constant.value_or(rows->extent.factor), argument});
  };
  for (BlockArgument argument : function.getArguments()) {
    std::string name = getArgumentName(function, argument.getArgNumber());
    llvm::append_range(parameters, reader.read(argument, name));
    Parameter &last = parameters.back();
    last.hasAnyStrides =
        last.part == Part::Scale || isOnlyStaticScale(argument);
    unsigned index = reader.getIndex(argument);
    parameters[index].largestFactor = rowCounts->getLargestFactor(argument);
    addGroups(argument, index);
  }
  for (GroupsOp groups : function.getFunctionBody().getOps<GroupsOp>())
    addGroups(groups, std::nullopt);
  signature.numArguments = parameters.size();
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    std::string name = getResultName(function, result.getOperandNumber());
    llvm::append_range(parameters, reader.read(result.get(), name));
    if (BlockArgument argument = findInPlaceAddend(result.get()))
      parameters.back().inPlace = reader.getIndex(argument);
  }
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
    const Parameter &source = signature.parameters[*parameter.rowsOf];
    int64_t given = tensors[*parameter.rowsOf].sizes[0];
    int64_t fewest = source.getFirstExtent(0);
    int64_t most =
        source.getFirstExtent(moefuse::kMaxRows / source.largestFactor);
    if (given < fewest || given > most)
      return invalidArgument("'{0}' must have {1} to {2} rows{3}, but has {4}",
                             source.name, fewest, most,
                             source.largestFactor == 1
                                 ? ""
                                 : ", since routing makes " +
                                       std::to_string(source.largestFactor) +
                                       " of each",
                             given);
    int64_t rows = signature.getRows(tensors, parameter);
    wanted[0] = parameter.getFirstExtent(rows);
    if (sizes[0] != wanted[0] && parameter.extent.factor != 1)
      reason =
          llvm::formatv(", for {0} rows from each of the {1} tokens of '{2}'",
                        parameter.extent.factor, rows, source.name);
    else if (sizes[0] != wanted[0])
      reason = wanted[0] == given
                   ? ", with as many rows as '" + source.name + "'"
                   : llvm::formatv(", for a row count of {0} from '{1}'", rows,
                                   source.name);
  }
  if (std::equal(sizes, sizes + rank, wanted))
    return Error::success();
  return invalidArgument("'{0}' must have shape {1}{2}, but has shape {3}",
                         parameter.name, formatShape({wanted, rank}), reason,
                         formatShape({sizes, rank}));
}

static bool isEmpty(const Parameter &parameter,
                    const moefuse_rt_tensor &tensor) {
  return llvm::is_contained(ArrayRef(tensor.sizes, parameter.shape.size()), 0);
}

/// The address of the whole tensor, or of each expert's matrix.
static ArrayRef<void *> getAddresses(const Parameter &parameter,
                                     const moefuse_rt_tensor &tensor) {
  if (!parameter.isPerExpert)
    return tensor.data;
  return {static_cast<void *const *>(tensor.data),
          static_cast<size_t>(tensor.sizes[0])};
}

static Error checkAddresses(const Parameter &parameter,
                            const moefuse_rt_tensor &tensor) {
  auto isBad = [](void *address, uintptr_t alignment) {
    return !address || (reinterpret_cast<uintptr_t>(address) & (alignment - 1));
  };
  auto refuse = [&](const Twine &part, void *address, uintptr_t alignment) {
    return invalidArgument("{0}'{1}' must have a non-null address that is a "
                           "multiple of {2}, but has {3:x}",
                           part.str(), parameter.name, alignment,
                           reinterpret_cast<uintptr_t>(address));
  };
  if (parameter.isPerExpert && isBad(tensor.data, alignof(void *)))
    return refuse("the table of ", tensor.data, alignof(void *));

  int64_t width = moefuse::getByteWidth(parameter.type);
  ArrayRef<void *> addresses = getAddresses(parameter, tensor);
  for (size_t expert = 0; expert < addresses.size(); ++expert)
    if (isBad(addresses[expert], width))
      return refuse(parameter.isPerExpert
                        ? "expert " + std::to_string(expert) + " of "
                        : "",
                    addresses[expert], width);
  return Error::success();
}

static bool mustBeContiguous(const Parameter &parameter, bool isResult) {
  if (parameter.part == Part::Data)
    return parameter.format->layout == moefuse::Layout::TokenMajor;
  return parameter.isGroups || parameter.isRouting ||
         (parameter.part == Part::Scale && isResult);
}

static Error checkMemory(const Parameter &parameter,
                         const moefuse_rt_tensor &tensor, bool isResult) {
  if (isEmpty(parameter, tensor))
    return Error::success();
  if (Error error = checkAddresses(parameter, tensor))
    return error;

  size_t rank = parameter.shape.size();
  auto refuse = [&](const char *wanted) {
    return invalidArgument(
        "'{0}' must have {1}, but has shape {2} and strides {3}",
        parameter.name, wanted, formatShape({tensor.sizes, rank}),
        formatShape({tensor.strides, rank}));
  };
  for (size_t dim = parameter.isPerExpert; dim < rank; ++dim) {
    int64_t stride = tensor.strides[dim];
    if (tensor.sizes[dim] == 1)
      continue;
    if (dim == rank - 1 && stride != 1 && !parameter.hasAnyStrides)
      return refuse("a last stride of 1");
    if (mustBeContiguous(parameter, isResult) &&
        stride !=
            llvm::product_of(ArrayRef(tensor.sizes, rank).drop_front(dim + 1)))
      return refuse("no gaps between its rows");
    if (stride < 0)
      return refuse("no negative stride");
    if (isResult && dim < rank - 1 && stride < tensor.sizes[rank - 1])
      return refuse("rows that do not overlap");
  }
  return Error::success();
}

/// Catches a result that is passed twice, but not one that merely overlaps.
static Error checkDistinct(const Signature &signature,
                           const moefuse_rt_tensor *tensors, size_t index) {
  const Parameter &result = signature.parameters[index];
  const moefuse_rt_tensor &tensor = tensors[index];
  if (isEmpty(result, tensor))
    return Error::success();
  void *start = getAddresses(result, tensor).front();
  for (size_t earlier = 0; earlier < index; ++earlier) {
    const Parameter &other = signature.parameters[earlier];
    if (isEmpty(other, tensors[earlier]) ||
        getAddresses(other, tensors[earlier]).front() != start)
      continue;
    if (result.inPlace != earlier)
      return invalidArgument(
          "'{0}' must have memory of its own, but starts where '{1}' does",
          result.name, other.name);
    size_t rank = result.shape.size();
    for (size_t dim = result.isPerExpert; dim < rank; ++dim)
      if (tensor.sizes[dim] > 1 &&
          tensor.strides[dim] != tensors[earlier].strides[dim])
        return invalidArgument(
            "'{0}' starts where '{1}' does, so it must have the "
            "same strides, {2}, but has {3}",
            result.name, other.name,
            formatShape({tensors[earlier].strides, rank}),
            formatShape({tensor.strides, rank}));
  }
  return Error::success();
}

int64_t Signature::getRows(const moefuse_rt_tensor *tensors,
                           const Groups &groups) const {
  return groups.multiple *
         (groups.rowsOf ? getRows(tensors, *groups.rowsOf) : 1);
}

/// A constant row count was checked when the function was compiled.
Error Signature::checkMaskedRows(const moefuse_rt_tensor *tensors) const {
  for (const Groups &groups : checkedGroups)
    if (groups.isMasked && groups.rowsOf &&
        getRows(tensors, groups) % groups.count != 0)
      return invalidArgument("the row count must be a multiple of the {0} "
                             "masked groups, but '{1}' makes it {2}",
                             groups.count, parameters[*groups.rowsOf].name,
                             getRows(tensors, groups));
  return Error::success();
}

Error Signature::checkArgumentSizes(const moefuse_rt_tensor *tensors) const {
  for (size_t index = 0; index < numArguments; ++index)
    if (Error error = checkSizes(*this, tensors, index))
      return error;
  return checkMaskedRows(tensors);
}

Error Signature::checkCall(const moefuse_rt_tensor *tensors) const {
  for (size_t index = 0, end = parameters.size(); index < end; ++index) {
    if (Error error = checkSizes(*this, tensors, index))
      return error;
    if (Error error = checkMemory(parameters[index], tensors[index],
                                  index >= numArguments))
      return error;
  }
  for (size_t index = numArguments; index < parameters.size(); ++index)
    if (Error error = checkDistinct(*this, tensors, index))
      return error;
  return checkMaskedRows(tensors);
}

//===----------------------------------------------------------------------===//
// Checking tables
//===----------------------------------------------------------------------===//

static Error checkGroups(StringRef name, const int32_t *spans, int64_t count,
                         int64_t rows) {
  int64_t end = 0;
  for (int64_t entry = 0; entry <= count; ++entry) {
    const int32_t *span = spans + 2 * entry;
    if (span[0] != end || span[1] < 0)
      return invalidArgument(
          "entry {0} of '{1}' must start at row {2} and have no negative "
          "length, but starts at {3} and has length {4}",
          entry, name, end, span[0], span[1]);
    end += span[1];
  }
  if (end != rows)
    return invalidArgument("'{0}' must cover {1} rows, but covers {2}", name,
                           rows, end);
  return Error::success();
}

static Error checkMaskedGroups(StringRef name, const int32_t *spans,
                               int64_t count, int64_t rows) {
  int64_t maxRows = rows / count;
  for (int64_t entry = 0; entry <= count; ++entry) {
    const int32_t *span = spans + 2 * entry;
    int64_t longest = entry < count ? maxRows : 0;
    if (span[0] != entry * maxRows || span[1] < 0 || span[1] > longest)
      return invalidArgument(
          "entry {0} of '{1}' must start at row {2} and have a length of 0 to "
          "{3}, but starts at {4} and has length {5}",
          entry, name, entry * maxRows, longest, span[0], span[1]);
  }
  return Error::success();
}

/// Rows and slots must name each other, and the dead rows come last.
static Error checkRouting(StringRef name, const int32_t *table, int64_t rows) {
  static constexpr StringLiteral kinds[] = {"row", "slot"};
  for (int64_t entry = 0; entry < 2 * rows; ++entry) {
    int64_t index = entry / 2, side = entry % 2, other = table[entry];
    if (other == -1)
      continue;
    if (other < 0 || other >= rows)
      return invalidArgument(
          "{0} {1} of '{2}' must have a {3} from -1 to {4}, but has {5}",
          kinds[side], index, name, kinds[1 - side], rows - 1, other);
    if (int64_t back = table[2 * other + 1 - side]; back != index)
      return invalidArgument(
          "{0} {1} of '{2}' has {3} {4}, which must have {0} {1}, but has {5}",
          kinds[side], index, name, kinds[1 - side], other, back);
    if (side == 0 && index > 0 && table[entry - 2] == -1)
      return invalidArgument("'{0}' must have its dead rows at the end, but "
                             "row {1} is dead and row {2} is not",
                             name, index - 1, index);
  }
  return Error::success();
}

Error Signature::checkTables(const moefuse_rt_tensor *tensors) const {
  auto getTable = [&](size_t index) {
    return static_cast<const int32_t *>(tensors[index].data);
  };
  for (const Groups &groups : checkedGroups) {
    if (!groups.argument)
      continue;
    auto *check = groups.isMasked ? checkMaskedGroups : checkGroups;
    if (Error error =
            check(parameters[*groups.argument].name, getTable(*groups.argument),
                  groups.count, getRows(tensors, groups)))
      return error;
  }
  for (auto [index, argument] : llvm::enumerate(getArguments()))
    if (argument.isRouting)
      if (Error error =
              checkRouting(argument.name, getTable(index),
                           tensors[index].sizes[0] * (argument.shape[1] / 2)))
        return error;
  return Error::success();
}

//===- CheckCall.cpp - Checks a call's tensors against its contract -------===//

#include "Refuse.h"

#include "moefuse/Runtime/Contract.h"
#include "moefuse/Runtime/KernelSpec.h"

#include <algorithm>
#include <numeric>

using namespace moefuse;
using namespace moefuse::rt;
using std::to_string;

static std::string formatShape(const int64_t *shape, size_t rank) {
  std::string text = "[";
  for (size_t dim = 0; dim < rank; ++dim)
    text += (dim ? ", " : "") + to_string(shape[dim]);
  return text + "]";
}

static std::string formatAddress(const void *address) {
  char text[32];
  std::snprintf(text, sizeof(text), "0x%zx", reinterpret_cast<size_t>(address));
  return text;
}

static bool isMultiple(const void *address, uintptr_t powerOfTwo) {
  return address && !(reinterpret_cast<uintptr_t>(address) & (powerOfTwo - 1));
}

/// Checks the extent that others follow from, before any arithmetic on it.
static Status checkRowCount(const TensorContract &source, int64_t given) {
  int64_t fewest = source.getFirstExtent(0);
  int64_t most = source.getFirstExtent(kMaxRows / source.largestFactor);
  if (given >= fewest && given <= most)
    return MOEFUSE_RT_OK;
  return refuse("'", source.name, "' must have ", fewest, " to ", most, " rows",
                source.largestFactor == 1
                    ? ""
                    : ", since routing makes " +
                          to_string(source.largestFactor) + " of each",
                ", but has ", given);
}

/// Why a parameter's first extent must be what it must.
static std::string explainRows(const Contract &contract,
                               const moefuse_rt_tensor *tensors,
                               const TensorContract &parameter) {
  unsigned rowsOf = *parameter.rowsOf;
  std::string source = "'" + contract.parameters[rowsOf].name + "'";
  int64_t rows = contract.getRows(tensors, rowsOf);
  if (parameter.extent.factor != 1)
    return ", for " + to_string(parameter.extent.factor) +
           " rows from each of the " + to_string(rows) + " tokens of " + source;
  if (parameter.getFirstExtent(rows) == tensors[rowsOf].sizes[0])
    return ", with as many rows as " + source;
  return ", for a row count of " + to_string(rows) + " from " + source;
}

static Status checkSizes(const Contract &contract,
                         const moefuse_rt_tensor *tensors, size_t index) {
  const TensorContract &parameter = contract.parameters[index];
  const int64_t *sizes = tensors[index].sizes;
  size_t rank = parameter.shape.size();
  int64_t wanted[MOEFUSE_RT_MAX_RANK];
  std::copy_n(parameter.shape.data(), rank, wanted);
  if (std::optional<unsigned> rowsOf = parameter.rowsOf) {
    MOEFUSE_TRY(
        checkRowCount(contract.parameters[*rowsOf], tensors[*rowsOf].sizes[0]));
    wanted[0] = parameter.getFirstExtent(contract.getRows(tensors, *rowsOf));
  }
  if (std::equal(sizes, sizes + rank, wanted))
    return MOEFUSE_RT_OK;
  return refuse("'", parameter.name, "' must have shape ",
                formatShape(wanted, rank),
                parameter.rowsOf && sizes[0] != wanted[0]
                    ? explainRows(contract, tensors, parameter)
                    : "",
                ", but has shape ", formatShape(sizes, rank));
}

static bool isEmpty(const TensorContract &parameter,
                    const moefuse_rt_tensor &tensor) {
  const int64_t *end = tensor.sizes + parameter.shape.size();
  return std::find(tensor.sizes, end, 0) != end;
}

/// The address of the whole tensor, or of each expert's matrix.
static void *const *getAddresses(const TensorContract &parameter,
                                 const moefuse_rt_tensor &tensor) {
  return parameter.isPerExpert ? static_cast<void *const *>(tensor.data)
                               : &tensor.data;
}

static Status checkAddresses(const TensorContract &parameter,
                             const moefuse_rt_tensor &tensor) {
  auto refuseAddress = [&](const std::string &part, void *address,
                           uintptr_t alignment) {
    return refuse(part, "'", parameter.name,
                  "' must have a non-null address that is a multiple of ",
                  alignment, ", but has ", formatAddress(address));
  };
  if (parameter.isPerExpert && !isMultiple(tensor.data, alignof(void *)))
    return refuseAddress("the table of ", tensor.data, alignof(void *));

  void *const *addresses = getAddresses(parameter, tensor);
  int64_t count = parameter.isPerExpert ? tensor.sizes[0] : 1;
  for (int64_t expert = 0; expert < count; ++expert)
    if (!isMultiple(addresses[expert], parameter.elementBytes))
      return refuseAddress(
          parameter.isPerExpert ? "expert " + to_string(expert) + " of " : "",
          addresses[expert], parameter.elementBytes);
  return MOEFUSE_RT_OK;
}

static Status checkMemory(const TensorContract &parameter,
                          const moefuse_rt_tensor &tensor, bool isResult) {
  if (isEmpty(parameter, tensor))
    return MOEFUSE_RT_OK;
  MOEFUSE_TRY(checkAddresses(parameter, tensor));

  size_t rank = parameter.shape.size();
  auto refuseStrides = [&](const char *wanted) {
    return refuse("'", parameter.name, "' must have ", wanted,
                  ", but has shape ", formatShape(tensor.sizes, rank),
                  " and strides ", formatShape(tensor.strides, rank));
  };
  for (size_t dim = parameter.isPerExpert; dim < rank; ++dim) {
    int64_t stride = tensor.strides[dim];
    if (tensor.sizes[dim] == 1)
      continue;
    if (dim == rank - 1 && stride != 1 && !parameter.hasAnyStrides)
      return refuseStrides("a last stride of 1");
    if (parameter.mustBeContiguous &&
        stride != std::accumulate(tensor.sizes + dim + 1, tensor.sizes + rank,
                                  int64_t{1}, std::multiplies()))
      return refuseStrides("no gaps between its rows");
    if (stride < 0)
      return refuseStrides("no negative stride");
    if (isResult && dim < rank - 1 && stride < tensor.sizes[rank - 1])
      return refuseStrides("rows that do not overlap");
  }
  return MOEFUSE_RT_OK;
}

/// Catches a result that is passed twice, but not one that merely overlaps.
static Status checkDistinct(const Contract &contract,
                            const moefuse_rt_tensor *tensors, size_t index) {
  const TensorContract &result = contract.parameters[index];
  const moefuse_rt_tensor &tensor = tensors[index];
  if (isEmpty(result, tensor))
    return MOEFUSE_RT_OK;
  void *start = *getAddresses(result, tensor);
  for (size_t earlier = 0; earlier < index; ++earlier) {
    const TensorContract &other = contract.parameters[earlier];
    if (isEmpty(other, tensors[earlier]) ||
        *getAddresses(other, tensors[earlier]) != start)
      continue;
    if (result.inPlace != earlier)
      return refuse("'", result.name,
                    "' must have memory of its own, but starts where '",
                    other.name, "' does");
    size_t rank = result.shape.size();
    for (size_t dim = result.isPerExpert; dim < rank; ++dim)
      if (tensor.sizes[dim] > 1 &&
          tensor.strides[dim] != tensors[earlier].strides[dim])
        return refuse("'", result.name, "' starts where '", other.name,
                      "' does, so it must have the same strides, ",
                      formatShape(tensors[earlier].strides, rank), ", but has ",
                      formatShape(tensor.strides, rank));
  }
  return MOEFUSE_RT_OK;
}

/// A constant row count was checked when the function was compiled.
static Status checkMaskedRows(const Contract &contract,
                              const moefuse_rt_tensor *tensors) {
  for (const GroupsContract &groups : contract.groups) {
    if (!groups.isMasked || !groups.rowsOf)
      continue;
    if (int64_t rows = contract.getRows(tensors, groups); rows % groups.count)
      return refuse("the row count must be a multiple of the ", groups.count,
                    " masked groups, but '",
                    contract.parameters[*groups.rowsOf].name, "' makes it ",
                    rows);
  }
  return MOEFUSE_RT_OK;
}

int32_t rt::checkArgumentSizes(const Contract &contract,
                               const moefuse_rt_tensor *tensors) {
  for (size_t index = 0; index < contract.numArguments; ++index)
    MOEFUSE_TRY(checkSizes(contract, tensors, index));
  return checkMaskedRows(contract, tensors);
}

MOEFUSE_CALLS_COMPILED_CODE int32_t
rt::checkCall(const Contract &contract, moefuse_rt_workspace_size workspaceSize,
              const moefuse_rt_tensor *tensors, void *workspace) {
  size_t end = contract.parameters.size();
  for (size_t index = 0; index < end; ++index) {
    MOEFUSE_TRY(checkSizes(contract, tensors, index));
    MOEFUSE_TRY(checkMemory(contract.parameters[index], tensors[index],
                            index >= contract.numArguments));
  }
  for (size_t index = contract.numArguments; index < end; ++index)
    MOEFUSE_TRY(checkDistinct(contract, tensors, index));
  MOEFUSE_TRY(checkMaskedRows(contract, tensors));

  if (isMultiple(workspace, MOEFUSE_RT_WORKSPACE_ALIGNMENT) ||
      (!workspace && workspaceSize(tensors) == 0))
    return MOEFUSE_RT_OK;
  return refuse("the workspace must be ", workspaceSize(tensors),
                " bytes at a non-null multiple of ",
                MOEFUSE_RT_WORKSPACE_ALIGNMENT, ", but its address is ",
                formatAddress(workspace));
}

MOEFUSE_CALLS_COMPILED_CODE int32_t rt::enter(const Contract &contract,
                                              moefuse_rt_entry entry,
                                              const moefuse_rt_tensor *tensors,
                                              void *workspace, void *stream) {
  if (!contract.runsOnGPU)
    MOEFUSE_TRY(checkTables(contract, tensors));
  Status status = entry(tensors, workspace, stream);
  // CPU code finds this failure itself, and leaves no message.
  if (!contract.runsOnGPU && status == MOEFUSE_RT_FAILED)
    return fail(status,
                "not enough memory for the temporaries of @" + contract.name);
  return status;
}

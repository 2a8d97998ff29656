//===- Contract.h - What a compiled function accepts ------------*- C++ -*-===//
//
// Compiled code trusts its tensors, so the JIT and the objects of moe-compile
// both call it through these checks. Private to the project, like Host.h.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_RUNTIME_CONTRACT_H
#define MOEFUSE_RUNTIME_CONTRACT_H

#include "moefuse/Runtime/ABI.h"

#include <optional>
#include <string>
#include <vector>

/// UBSan would look for a type tag in front of the code.
#define MOEFUSE_CALLS_COMPILED_CODE __attribute__((no_sanitize("function")))

namespace moefuse::rt {

/// One moefuse_rt_tensor of a call. Indices count these, not values.
struct TensorContract {
  std::string name;
  int64_t elementBytes = 0;
  /// As stored. With `rowsOf`, the first extent is a placeholder.
  std::vector<int64_t> shape;
  /// The argument, perhaps this one, that gives the row count.
  std::optional<unsigned> rowsOf;
  /// How the first extent follows from the row count of `rowsOf`.
  struct {
    int64_t factor = 1, offset = 0, divisor = 1;
  } extent;
  /// For an argument that gives a row count: the largest factor of any value
  /// that follows from it, those within the function included.
  int64_t largestFactor = 1;
  /// For a result, the argument that may be the same tensor: a wgrad's addend,
  /// or a masked activation's destination.
  std::optional<unsigned> inPlace;
  /// Whether `data` is a host array of addresses, one for each expert.
  bool isPerExpert = false;
  /// Whether this is the table of a !moe.routing value.
  bool isRouting = false;
  /// Whether even the last stride is free, as it is for scales that are read.
  bool hasAnyStrides = false;
  bool mustBeContiguous = false;

  int64_t getFirstExtent(int64_t rows) const {
    return (rows * extent.factor + extent.offset) / extent.divisor;
  }
};

/// A groups value, which divides `multiple` times the rows of `rowsOf`, or
/// without that just `multiple` rows.
struct GroupsContract {
  int64_t count = 0;
  bool isMasked = false;
  std::optional<unsigned> rowsOf;
  int64_t multiple = 0;
  /// Its table, if it is an argument.
  std::optional<unsigned> argument;
};

struct Contract {
  /// The function's.
  std::string name;
  /// The arguments and then the results, as in a call.
  std::vector<TensorContract> parameters;
  unsigned numArguments = 0;
  /// Those that are arguments or masked.
  std::vector<GroupsContract> groups;
  bool runsOnGPU = false;

  /// The row count that argument `rowsOf` gives, before any factor.
  int64_t getRows(const moefuse_rt_tensor *tensors, unsigned rowsOf) const {
    return tensors[rowsOf].sizes[0] - parameters[rowsOf].extent.offset;
  }
  int64_t getRows(const moefuse_rt_tensor *tensors,
                  const GroupsContract &value) const {
    return value.multiple *
           (value.rowsOf ? getRows(tensors, *value.rowsOf) : 1);
  }
};

/// Checks the sizes of the arguments, which are all that a workspace's size
/// depends on.
MOEFUSE_EXPORT int32_t checkArgumentSizes(const Contract &contract,
                                          const moefuse_rt_tensor *tensors);

/// Checks the sizes, strides and addresses of the arguments and results, that a
/// result starts where no other tensor does unless it may be in place, and the
/// workspace's address.
MOEFUSE_EXPORT int32_t checkCall(const Contract &contract,
                                 moefuse_rt_workspace_size workspaceSize,
                                 const moefuse_rt_tensor *tensors,
                                 void *workspace);

/// Checks what the !moe.groups and !moe.routing arguments hold. They are in
/// host memory and have passed the checks above.
MOEFUSE_EXPORT int32_t checkTables(const Contract &contract,
                                   const moefuse_rt_tensor *tensors);

/// Makes a call that has passed `checkCall`. On the CPU it first checks the
/// tables. Every failure has a message.
MOEFUSE_EXPORT int32_t enter(const Contract &contract, moefuse_rt_entry entry,
                             const moefuse_rt_tensor *tensors, void *workspace,
                             void *stream);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_CONTRACT_H

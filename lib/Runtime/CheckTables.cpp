//===- CheckTables.cpp - Checks the groups and routings of a caller -------===//

#include "Refuse.h"

#include "moefuse/Runtime/Contract.h"

using namespace moefuse;
using namespace moefuse::rt;

static Status checkGroups(const std::string &name, const int32_t *spans,
                          int64_t count, int64_t rows) {
  int64_t end = 0;
  for (int64_t entry = 0; entry <= count; ++entry) {
    const int32_t *span = spans + 2 * entry;
    if (span[0] != end || span[1] < 0)
      return refuse("entry ", entry, " of '", name, "' must start at row ", end,
                    " and have no negative length, but starts at ", span[0],
                    " and has length ", span[1]);
    end += span[1];
  }
  if (end != rows)
    return refuse("'", name, "' must cover ", rows, " rows, but covers ", end);
  return MOEFUSE_RT_OK;
}

static Status checkMaskedGroups(const std::string &name, const int32_t *spans,
                                int64_t count, int64_t rows) {
  int64_t maxRows = rows / count;
  for (int64_t entry = 0; entry <= count; ++entry) {
    const int32_t *span = spans + 2 * entry;
    int64_t longest = entry < count ? maxRows : 0;
    if (span[0] != entry * maxRows || span[1] < 0 || span[1] > longest)
      return refuse("entry ", entry, " of '", name, "' must start at row ",
                    entry * maxRows, " and have a length of 0 to ", longest,
                    ", but starts at ", span[0], " and has length ", span[1]);
  }
  return MOEFUSE_RT_OK;
}

/// Rows and slots must name each other, and the dead rows come last.
static Status checkRouting(const std::string &name, const int32_t *table,
                           int64_t rows) {
  static constexpr const char *kinds[] = {"row", "slot"};
  for (int64_t entry = 0; entry < 2 * rows; ++entry) {
    int64_t index = entry / 2, side = entry % 2, other = table[entry];
    const char *kind = kinds[side], *otherKind = kinds[1 - side];
    if (other == -1)
      continue;
    if (other < 0 || other >= rows)
      return refuse(kind, " ", index, " of '", name, "' must have a ",
                    otherKind, " from -1 to ", rows - 1, ", but has ", other);
    if (int64_t back = table[2 * other + 1 - side]; back != index)
      return refuse(kind, " ", index, " of '", name, "' has ", otherKind, " ",
                    other, ", which must have ", kind, " ", index, ", but has ",
                    back);
    if (side == 0 && index > 0 && table[entry - 2] == -1)
      return refuse("'", name, "' must have its dead rows at the end, but row ",
                    index - 1, " is dead and row ", index, " is not");
  }
  return MOEFUSE_RT_OK;
}

int32_t rt::checkTables(const Contract &contract,
                        const moefuse_rt_tensor *tensors) {
  auto getTable = [&](size_t index) {
    return static_cast<const int32_t *>(tensors[index].data);
  };
  for (const GroupsContract &groups : contract.groups) {
    if (!groups.argument)
      continue;
    auto *check = groups.isMasked ? checkMaskedGroups : checkGroups;
    MOEFUSE_TRY(check(contract.parameters[*groups.argument].name,
                      getTable(*groups.argument), groups.count,
                      contract.getRows(tensors, groups)));
  }
  for (size_t index = 0; index < contract.numArguments; ++index)
    if (const TensorContract &table = contract.parameters[index];
        table.isRouting)
      MOEFUSE_TRY(checkRouting(table.name, getTable(index),
                               tensors[index].sizes[0] * (table.shape[1] / 2)));
  return MOEFUSE_RT_OK;
}

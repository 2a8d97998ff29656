//===- Routing.h - A !moe.routing value in host memory ----------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_ROUTING_H
#define MOEFUSE_TOOLS_MOE_RUN_ROUTING_H

#include "Tensor.h"

namespace mlir::moe {

struct Routing {
  /// As it crosses the C ABI, and valid.
  Tensor table;

  /// Sorts the slots of `ids` by expert, and sets `sizes`, which has one entry
  /// for each expert.
  static Expected<Routing> sort(const Tensor &ids,
                                MutableArrayRef<int64_t> sizes);

  int64_t getTokens() const { return table.getRows(); }
  int64_t getTopK() const { return table.getRowSize() / 2; }
  int64_t getRows() const { return getTokens() * getTopK(); }
  /// Each is -1 if there is none.
  int64_t getSlot(int64_t row) const { return table.loadInteger(2 * row); }
  int64_t getRow(int64_t slot) const { return table.loadInteger(2 * slot + 1); }

  /// `input` may have any element type, since only bytes move.
  Expected<Tensor> gather(const Tensor &input, bool perSlot) const;
  Expected<Tensor> combine(const Tensor &input) const;
};

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_ROUTING_H

//===- Routing.cpp - A !moe.routing value in host memory ------------------===//

#include "Routing.h"

#include "moefuse/Execution/Error.h"
#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace mlir::moe;

Expected<Routing> Routing::sort(const Tensor &ids,
                                MutableArrayRef<int64_t> sizes) {
  auto experts = static_cast<int64_t>(sizes.size());
  llvm::fill(sizes, 0);
  std::vector<std::pair<int64_t, int64_t>> live;
  for (int64_t slot = 0; slot < ids.getSize(); ++slot) {
    int64_t id = ids.loadInteger(slot);
    if (id < -1 || id > experts)
      return invalidArgument("slot {0} must have an id from -1 to {1}, but has "
                             "{2}",
                             slot, experts, id);
    if (id == -1 || id == experts)
      continue;
    live.emplace_back(id, slot);
    ++sizes[id];
  }
  llvm::sort(live);

  auto table =
      Tensor::create(DataType::I32, {ids.getRows(), 2 * ids.getRowSize()});
  if (!table)
    return table.takeError();
  for (int64_t entry = 0; entry < table->getSize(); ++entry)
    table->storeInteger(entry, -1);
  for (auto [row, slot] : llvm::enumerate(llvm::make_second_range(live))) {
    table->storeInteger(2 * row, slot);
    table->storeInteger(2 * slot + 1, row);
  }
  return Routing{*table};
}

Expected<Tensor> Routing::gather(const Tensor &input, bool perSlot) const {
  SmallVector<int64_t, 2> shape{getRows()};
  if (!perSlot)
    shape.push_back(input.getRowSize());
  Expected<Tensor> result = Tensor::create(input.getType(), shape);
  if (!result)
    return result;
  int64_t bytes = result->getRowSize() * getByteWidth(input.getType());
  for (int64_t row = 0; row < getRows(); ++row)
    if (int64_t slot = getSlot(row); slot >= 0)
      llvm::copy(input.getBytes().slice(
                     (perSlot ? slot : slot / getTopK()) * bytes, bytes),
                 result->getRowBytes(row).begin());
  return result;
}

Expected<Tensor> Routing::combine(const Tensor &input) const {
  bool perSlot = input.getShape().size() == 1;
  int64_t width = input.getRowSize(), terms = perSlot ? 1 : getTopK();
  Expected<Tensor> result = Tensor::create(
      input.getType(), {getTokens(), perSlot ? getTopK() : width});
  if (!result)
    return result;
  llvm::parallelFor(0, getRows() / terms, [&](int64_t target) {
    for (int64_t column = 0; column < width; ++column) {
      // The op fixes the type and the order of the sum, and so every bit.
      float sum = 0;
      for (int64_t term = 0; term < terms; ++term)
        if (int64_t row = getRow(target * terms + term); row >= 0)
          sum += static_cast<float>(input.load(row * width + column));
      result->store(target * width + column, sum);
    }
  });
  return result;
}

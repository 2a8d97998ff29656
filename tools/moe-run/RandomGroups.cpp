//===- RandomGroups.cpp - Seeded sizes, counts and ids --------------------===//

#include "RandomGroups.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moe;

std::vector<int64_t> moe::makeRaggedSizes(int64_t count, int64_t rows,
                                          const RandomSequence &random) {
  int64_t live = rows - rows / 16;
  std::vector<int64_t> sizes;
  for (int64_t cut = 0; cut < count - 2; ++cut)
    sizes.push_back(random[cut] % (live + 1));
  sizes.push_back(live);
  llvm::sort(sizes);
  std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
  if (count > 1)
    sizes.insert(sizes.begin() + random[count] % count, 0);
  return sizes;
}

std::vector<int64_t> moe::makeCounts(int64_t count, int64_t maxRows,
                                     const RandomSequence &random) {
  std::vector<int64_t> counts(count);
  for (int64_t group = 0; group < count; ++group)
    counts[group] = random[group] % (maxRows + 1);
  if (count > 1)
    counts[random[count] % count] = 0;
  if (count > 2)
    counts[(random[count] % count + 1) % count] = maxRows;
  return counts;
}

void moe::dealIds(Tensor &ids, ArrayRef<int64_t> sizes,
                  const RandomSequence &random) {
  std::vector<int64_t> deck;
  for (auto [expert, size] : llvm::enumerate(sizes))
    deck.insert(deck.end(), size, expert);
  for (int64_t slot = deck.size(); slot < ids.getSize(); ++slot)
    deck.push_back(slot % 2 ? -1 : static_cast<int64_t>(sizes.size()));
  for (int64_t slot = ids.getSize(); slot-- > 0;) {
    std::swap(deck[slot], deck[random[sizes.size() + slot + 1] % (slot + 1)]);
    ids.storeInteger(slot, deck[slot]);
  }
}

//===- RandomGroups.h - Seeded sizes, counts and ids ------------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_RANDOMGROUPS_H
#define MOEFUSE_TOOLS_MOE_RUN_RANDOMGROUPS_H

#include "RandomSequence.h"
#include "Tensor.h"

namespace mlir::moe {

/// Leaves a sixteenth of the rows dead and, if there are several groups, one of
/// them empty.
std::vector<int64_t> makeRaggedSizes(int64_t count, int64_t rows,
                                     const RandomSequence &random);

/// Gives each group some of its rows: one group none, and another all.
std::vector<int64_t> makeCounts(int64_t count, int64_t maxRows,
                                const RandomSequence &random);

/// Gives each expert its size in slots at random, so that tokens name some
/// experts twice. The other slots live elsewhere, in both spellings.
void dealIds(Tensor &ids, ArrayRef<int64_t> sizes,
             const RandomSequence &random);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_RANDOMGROUPS_H

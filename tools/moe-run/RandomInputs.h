//===- RandomInputs.h - Seeded arguments for any function -------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_RANDOMINPUTS_H
#define MOEFUSE_TOOLS_MOE_RUN_RANDOMINPUTS_H

#include "Tensor.h"
#include "moefuse/Execution/Signature.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace mlir::moe {

struct RandomOptions {
  uint64_t seed = 0;
  /// Of every argument whose row count is dynamic. With routing, the tokens.
  std::optional<int64_t> rows;
  /// Passed on as they are, so that bad ones reach the compiled code.
  std::vector<int64_t> groupSizes;
};

/// Makes arguments that suit how the function uses them: ragged groups with an
/// empty one, ids that make such groups, weights that keep unit variance, and
/// NaN in dead rows. Prints the groups to `log`.
Expected<std::vector<Tensor>> makeRandomInputs(ModuleOp module,
                                               const Signature &signature,
                                               const RandomOptions &options,
                                               raw_ostream &log);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_RANDOMINPUTS_H

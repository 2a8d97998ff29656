//===- Interpreter.h - The float64 reference of --verify --------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_INTERPRETER_H
#define MOEFUSE_TOOLS_MOE_RUN_INTERPRETER_H

#include "Tensor.h"

namespace mlir {
class FunctionOpInterface;
} // namespace mlir

namespace mlir::moe {

/// What a value should be.
struct Reference {
  Tensor tensor;
  /// That of the narrowest type which the value's computation rounds to.
  double tolerance = 0;
};

/// Evaluates source IR by the ops' definitions, in float64, rounding where the
/// IR does. Shares no code with the passes or the runtime.
Expected<std::vector<Reference>> interpret(FunctionOpInterface function,
                                           ArrayRef<Tensor> arguments);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_INTERPRETER_H

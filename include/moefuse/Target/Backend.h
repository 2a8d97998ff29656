//===- Backend.h - Backends and what they can run ---------------*- C++ -*-===//

#ifndef MOEFUSE_TARGET_BACKEND_H
#define MOEFUSE_TARGET_BACKEND_H

#include "moefuse/Dialect/IR/MoE.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// Ops that are to run as one: any one op, an activation and the linears that
/// feed it, or a wgrad and the activation that is its bias's gradient.
struct KernelOps {
  SmallVector<GroupedLinearOp, 2> linears;
  ActivationOp activation;
  GroupedWgradOp wgrad = {};
};

/// A family of kernels. A new backend is one more entry in Backend.cpp's table
/// and a lowering.
struct Backend {
  StringLiteral name;
  /// The architecture that it generates code for.
  StringLiteral arch;
  /// Why the backend cannot run `ops` as one, with the values at fault, or
  /// nothing if it can.
  std::optional<std::string> (*findObstacle)(const KernelOps &ops,
                                             TargetAttr target);
};

/// The backend called `name`, or for "auto" the best one for the target. Fails
/// with a diagnostic at `loc` if there is none or it does not serve the target.
FailureOr<const Backend *> selectBackend(Location loc, StringRef name,
                                         TargetAttr target);

} // namespace mlir::moe

#endif // MOEFUSE_TARGET_BACKEND_H

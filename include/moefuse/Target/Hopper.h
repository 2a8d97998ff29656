//===- Hopper.h - Maps ops onto the Hopper kernels --------------*- C++ -*-===//

#ifndef MOEFUSE_TARGET_HOPPER_H
#define MOEFUSE_TARGET_HOPPER_H

#include "moefuse/Runtime/KernelSpec.h"
#include "moefuse/Target/Backend.h"
#include "llvm/Support/Error.h"

namespace mlir::moe {

/// One launch. It is complete but for a GEMM's tiling.
struct KernelPlan {
  moefuse::KernelSpec spec;
  /// What the kernel reads and what it writes, each in the kernel's order.
  SmallVector<Value> reads, writes;
  /// The activation whose region the kernel runs, if it runs one.
  ActivationOp activation;
  /// For each input of the activation, its index in `spec.inputs`.
  SmallVector<unsigned> inputPorts;
  /// For each of `spec.results`, its index among the activation's results.
  SmallVector<unsigned> results;
};

/// The backend's legality function: the launches that compute `ops`, or why
/// there are none. Fusion asks it and lowering builds from its answer, so the
/// two cannot disagree.
llvm::Expected<SmallVector<KernelPlan, 1>>
planHopperKernels(const KernelOps &ops, TargetAttr target);

llvm::Expected<KernelPlan> planHopperGroups(GroupsOp op, TargetAttr target);

/// An Activation kernel for the identity, which reads and writes `matrix`.
llvm::Expected<KernelPlan> planHopperCopy(Value matrix, TargetAttr target);

} // namespace mlir::moe

#endif // MOEFUSE_TARGET_HOPPER_H

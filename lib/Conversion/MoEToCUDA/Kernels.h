//===- Kernels.h - Builds the kernel op of a plan ---------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_MOETOCUDA_KERNELS_H
#define MOEFUSE_LIB_CONVERSION_MOETOCUDA_KERNELS_H

#include "moefuse/Dialect/Launch/Launch.h"
#include "moefuse/Target/Plan.h"

namespace mlir::moe {

/// The kernel of `plan` with its region, as yet in no module.
launch::KernelOp createKernel(const KernelPlan &plan, Location loc);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_CONVERSION_MOETOCUDA_KERNELS_H

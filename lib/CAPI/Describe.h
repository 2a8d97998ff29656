//===- Describe.h - A program as JSON ---------------------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CAPI_DESCRIBE_H
#define MOEFUSE_LIB_CAPI_DESCRIBE_H

#include "moefuse/Execution/Program.h"

namespace mlir::moe {

/// See moefuse_program_describe. `built` is empty until the kernels are built.
std::string describe(const Program &program,
                     ArrayRef<moefuse::rt::KernelBuild> built);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_CAPI_DESCRIBE_H

//===- Outputs.h - Writes several files, or none ----------------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_COMPILE_OUTPUTS_H
#define MOEFUSE_TOOLS_MOE_COMPILE_OUTPUTS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mlir::moe {

/// Checks that each output is a regular file or is missing, and that it is
/// neither the input nor another output.
llvm::Error checkOutputs(llvm::StringRef input,
                         llvm::ArrayRef<llvm::StringRef> outputs);

struct Output {
  llvm::StringRef path, contents;
};

/// Writes each beside its path, and renames them once all are complete.
llvm::Error writeOutputs(llvm::ArrayRef<Output> outputs);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_COMPILE_OUTPUTS_H

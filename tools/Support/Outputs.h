//===- Outputs.h - Writes several files, or none ----------------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_SUPPORT_OUTPUTS_H
#define MOEFUSE_TOOLS_SUPPORT_OUTPUTS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mlir::moe {

/// Whether the path, or the link there, names a regular file or nothing, and
/// not a device, a pipe or a descriptor such as /dev/stdout.
bool isReplaceable(llvm::StringRef path);

/// Checks that each output is replaceable, and that it is neither an input nor
/// another output.
llvm::Error checkOutputs(llvm::ArrayRef<llvm::StringRef> inputs,
                         llvm::ArrayRef<llvm::StringRef> outputs);

struct Output {
  llvm::StringRef path;
  /// The file's contents, piece after piece.
  llvm::SmallVector<llvm::StringRef> pieces;
};

/// Writes each beside its path, and renames them once all are complete. After
/// an error, every path holds what it held before. A file that is replaced
/// keeps its permissions, and the symbolic links to it.
llvm::Error writeOutputs(llvm::ArrayRef<Output> outputs);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_SUPPORT_OUTPUTS_H

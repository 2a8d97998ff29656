//===- ObjectFile.h - Machine code for a lowered module ---------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_COMPILE_OBJECTFILE_H
#define MOEFUSE_TOOLS_MOE_COMPILE_OBJECTFILE_H

#include "moefuse/Execution/LoweredModule.h"

namespace mlir::moe {

/// A position-independent object for this machine's architecture, with the
/// kernels embedded. It defines no global symbol but each function's two. `cpu`
/// is a processor as LLVM names it, "native", or "" for any.
llvm::Expected<std::string> emitObjectFile(const LoweredModule &lowered,
                                           StringRef cpu);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_COMPILE_OBJECTFILE_H

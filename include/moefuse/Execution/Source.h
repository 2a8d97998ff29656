//===- Source.h - A parsed module and what is said about it -----*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_SOURCE_H
#define MOEFUSE_EXECUTION_SOURCE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "moefuse/Execution/Program.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::moe {

/// A verified module in a context of its own, which collects diagnostics and
/// remarks instead of printing them.
class Source {
public:
  /// Reads text or bytecode. A function argument without a name location gets
  /// one from its SSA name, if it has that.
  static llvm::Expected<std::unique_ptr<Source>>
  parse(std::unique_ptr<llvm::MemoryBuffer> buffer);
  /// Likewise from a file, or from standard input if `path` is "-".
  static llvm::Expected<std::unique_ptr<Source>> parseFile(StringRef path);

  ModuleOp getModule() const { return *module; }

  /// The diagnostics so far, as the error that explains a failure.
  llvm::Error takeError();
  std::vector<Remark> takeRemarks() { return std::exchange(remarks, {}); }

private:
  Source();
  LogicalResult read();

  std::vector<Remark> remarks;
  std::string diagnostics;
  llvm::raw_string_ostream diagnosticStream{diagnostics};
  llvm::SourceMgr sourceManager;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  SourceMgrDiagnosticHandler handler{sourceManager, &context, diagnosticStream};
  OwningOpRef<ModuleOp> module;
};

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_SOURCE_H

//===- Error.h - Errors that carry a status of the C ABI --------*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_ERROR_H
#define MOEFUSE_EXECUTION_ERROR_H

#include "moefuse/Runtime/ABI.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace mlir::moe {

/// A message with its MOEFUSE_RT_* status.
class StatusError : public llvm::ErrorInfo<StatusError> {
public:
  static inline char ID = 0;

  StatusError(int32_t status, std::string text)
      : status(status), text(std::move(text)) {}

  int32_t getStatus() const { return status; }
  void log(llvm::raw_ostream &os) const override { os << text; }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

private:
  int32_t status;
  std::string text;
};

/// The caller's mistake, in the notation of llvm::formatv.
template <typename... Values>
llvm::Error invalidArgument(const char *format, Values &&...values) {
  return llvm::make_error<StatusError>(
      MOEFUSE_RT_INVALID_ARGUMENT,
      llvm::formatv(format, std::forward<Values>(values)...).str());
}

/// The outcome of a call into the runtime or into compiled code.
inline llvm::Error checkRuntime(int32_t status) {
  if (status == MOEFUSE_RT_OK)
    return llvm::Error::success();
  return llvm::make_error<StatusError>(status, moefuse_rt_last_error());
}

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_ERROR_H

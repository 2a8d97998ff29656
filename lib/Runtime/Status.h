//===- Status.h - Failures and their messages -------------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_STATUS_H
#define MOEFUSE_RUNTIME_STATUS_H

#include "moefuse/Runtime/ABI.h"

#include <string>

namespace moefuse::rt {

/// A MOEFUSE_RT_* code.
using Status = int32_t;

/// Makes `message` this thread's latest error, and returns `status`.
[[nodiscard]] Status fail(Status status, std::string message);

} // namespace moefuse::rt

/// Returns from the enclosing function if `expression` fails.
#define MOEFUSE_TRY(expression)                                                \
  do {                                                                         \
    if (::moefuse::rt::Status tried = (expression))                            \
      return tried;                                                            \
  } while (false)

#endif // MOEFUSE_RUNTIME_STATUS_H

//===- Refuse.h - Reports a caller's mistake --------------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_REFUSE_H
#define MOEFUSE_RUNTIME_REFUSE_H

#include "Status.h"

#include <locale>
#include <sstream>

namespace moefuse::rt {

/// Fails with MOEFUSE_RT_INVALID_ARGUMENT, and with `parts` as the message.
template <typename... Parts>
[[nodiscard, gnu::cold, gnu::noinline]] Status refuse(const Parts &...parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  return fail(MOEFUSE_RT_INVALID_ARGUMENT, message.str());
}

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_REFUSE_H

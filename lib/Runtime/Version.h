//===- Version.h - Which compiled code this runtime accepts -----*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_VERSION_H
#define MOEFUSE_RUNTIME_VERSION_H

#include "Status.h"

namespace moefuse::rt {

inline Status checkVersion(int32_t abiVersion) {
  if (abiVersion >= 1 && abiVersion <= MOEFUSE_RT_ABI_VERSION)
    return MOEFUSE_RT_OK;
  return fail(MOEFUSE_RT_UNAVAILABLE,
              "this program needs version " + std::to_string(abiVersion) +
                  " of the runtime's ABI, but the runtime has version " +
                  std::to_string(MOEFUSE_RT_ABI_VERSION));
}

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_VERSION_H

//===- DiskCache.h - Cubins that outlive the process ------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_DISKCACHE_H
#define MOEFUSE_RUNTIME_DISKCACHE_H

#include "NVRTC.h"

#include <optional>

namespace moefuse::rt {

/// The entry for exactly this key. A damaged entry counts as absent.
std::optional<Cubin> readFromDiskCache(const std::string &key);

/// Publishes an entry atomically. If that fails, warns once in the process.
void writeToDiskCache(const std::string &key, const Cubin &cubin);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_DISKCACHE_H

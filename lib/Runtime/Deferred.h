//===- Deferred.h - Errors that kernels find --------------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_DEFERRED_H
#define MOEFUSE_RUNTIME_DEFERRED_H

#include "Params.h"
#include "Status.h"

namespace moefuse::rt {

/// The same words serve the CPU, which fails at once.
std::string describe(const device::GroupsError &error);

/// Fails if an earlier kernel has reported an error. Otherwise gives the
/// address at which a kernel of the current context can report one.
Status prepareDeferredError(device::GroupsError *&address);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_DEFERRED_H

//===- Library.h - cuDNN, loaded on first use -------------------*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_CUDNN_LIBRARY_H
#define MOEFUSE_RUNTIME_CUDNN_LIBRARY_H

#include "../Status.h"

namespace moefuse::rt {

struct CuDNNLibrary {
  /// From dlopen.
  void *handle = nullptr;
  /// As in "cuDNN 9.19.0" and "9.19.0".
  std::string name, version;
  /// As in 91900.
  size_t number = 0;
};

/// Loads cuDNN, if that has not been done. It stays for the life of the
/// process.
Status loadCuDNN(const CuDNNLibrary *&library);

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_CUDNN_LIBRARY_H

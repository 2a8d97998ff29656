//===- Library.cpp - cuDNN, loaded on first use ---------------------------===//

#include "Library.h"

#include "../Libraries.h"

#include "moefuse/Runtime/Host.h"

#include <cstdlib>
#include <dlfcn.h>
#include <mutex>

using namespace moefuse;
using namespace moefuse::rt;
using std::to_string;

static constexpr const char *kFileName = "libcudnn.so.9";
static constexpr const char *kVariable = "MOEFUSE_CUDNN";
/// The first release that documents the grouped matmul.
static constexpr size_t kLeastVersion = 91800;

static std::string printVersion(size_t version) {
  return to_string(version / 10000) + "." + to_string(version / 100 % 100) +
         "." + to_string(version % 100);
}

static Status adopt(void *handle, const std::string &path,
                    CuDNNLibrary &library) {
  auto getVersion =
      reinterpret_cast<size_t (*)()>(dlsym(handle, "cudnnGetVersion"));
  if (!getVersion)
    return fail(MOEFUSE_RT_UNAVAILABLE,
                path + " is not cuDNN: it lacks cudnnGetVersion");
  const size_t version = getVersion();
  if (version < kLeastVersion)
    return fail(MOEFUSE_RT_UNAVAILABLE,
                "the cudnn backend needs cuDNN " + printVersion(kLeastVersion) +
                    " or later, but " + path + " is " + printVersion(version));
  library = {handle, "cuDNN " + printVersion(version), printVersion(version),
             version};
  return MOEFUSE_RT_OK;
}

Status rt::loadCuDNN(const CuDNNLibrary *&library) {
  static std::mutex mutex;
  // Never destroyed, since other threads may still launch during exit.
  static auto &loaded = *new CuDNNLibrary;
  std::lock_guard lock(mutex);
  library = &loaded;
  if (loaded.handle)
    return MOEFUSE_RT_OK;

  // cuDNN opens its parts by bare name, so a second copy would run the first's.
  if (const char *chosen = std::getenv(kVariable); !chosen || !*chosen)
    if (void *handle = dlopen(kFileName, RTLD_LAZY | RTLD_NOLOAD))
      return adopt(handle, std::string("the process's ") + kFileName, loaded);

  std::string tried;
  for (const auto &path : listLibraryPaths(kVariable, {kFileName})) {
    if (void *handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL))
      return adopt(handle, path.string(), loaded);
    tried += (tried.empty() ? "" : ", ") + path.string();
  }
  return fail(MOEFUSE_RT_UNAVAILABLE,
              "the cudnn backend cannot load cuDNN (tried " + tried +
                  "); install nvidia-cudnn-cu13 or a CUDA build of PyTorch, or "
                  "set MOEFUSE_CUDNN to the library's path");
}

int32_t rt::getCuDNNVersion(std::string &version) {
  const CuDNNLibrary *library = nullptr;
  MOEFUSE_TRY(loadCuDNN(library));
  version = library->version;
  return MOEFUSE_RT_OK;
}

//===- NVRTC.cpp - The CUDA compiler, loaded on first use -----------------===//

#include "NVRTC.h"

#include "Libraries.h"

#include "moefuse/Runtime/Architecture.h"

#include <algorithm>
#include <dlfcn.h>
#include <filesystem>
#include <mutex>
#include <nvrtc.h>

#include "KernelHeaders.inc"

using namespace moefuse;
using namespace moefuse::rt;
namespace fs = std::filesystem;

#define MOEFUSE_NVRTC_FUNCTIONS(X)                                             \
  X(nvrtcCompileProgram)                                                       \
  X(nvrtcCreateProgram)                                                        \
  X(nvrtcDestroyProgram)                                                       \
  X(nvrtcGetCUBIN)                                                             \
  X(nvrtcGetCUBINSize)                                                         \
  X(nvrtcGetErrorString)                                                       \
  X(nvrtcGetPTX)                                                               \
  X(nvrtcGetPTXSize)                                                           \
  X(nvrtcGetProgramLog)                                                        \
  X(nvrtcGetProgramLogSize)                                                    \
  X(nvrtcVersion)

namespace {
struct Compiler {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MOEFUSE_DECLARE(name) decltype(&::name) name = nullptr;
  MOEFUSE_NVRTC_FUNCTIONS(MOEFUSE_DECLARE)
  /// 0 until it is loaded; 1209 for release 12.9.
  int version = 0;
};
} // namespace

static std::mutex loadMutex;
static Compiler compiler;

static Status bindCompiler(void *library, const fs::path &path) {
  Compiler found;
#define MOEFUSE_BIND(name)                                                     \
  found.name = reinterpret_cast<decltype(found.name)>(dlsym(library, #name));  \
  if (!found.name)                                                             \
    return fail(MOEFUSE_RT_UNAVAILABLE,                                        \
                path.string() + " is not NVRTC: it lacks " #name);
  MOEFUSE_NVRTC_FUNCTIONS(MOEFUSE_BIND)

  int major = 0, minor = 0;
  found.nvrtcVersion(&major, &minor);
  std::string release = std::to_string(major) + "." + std::to_string(minor);
  found.version = major * 100 + minor;
  if (found.version < 1206)
    return fail(MOEFUSE_RT_UNAVAILABLE,
                "NVRTC 12.6 or later is needed, but found " + release);
  // NVRTC opens this by bare name, which misses a copy that lies beside it.
  fs::path builtins = path.parent_path() / ("libnvrtc-builtins.so." + release);
  dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
  compiler = found;
  return MOEFUSE_RT_OK;
}

static Status loadCompiler() {
  std::lock_guard lock(loadMutex);
  if (compiler.version)
    return MOEFUSE_RT_OK;
  std::string tried;
  for (const fs::path &path : listLibraryPaths(
           "MOEFUSE_NVRTC", {"libnvrtc.so.13", "libnvrtc.so.12"})) {
    if (void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL))
      return bindCompiler(library, path);
    tried += (tried.empty() ? "" : ", ") + path.string();
  }
  return fail(MOEFUSE_RT_UNAVAILABLE,
              "cannot load NVRTC (tried " + tried +
                  "); install nvidia-cuda-nvrtc or a CUDA build of PyTorch, or "
                  "set MOEFUSE_NVRTC to the library's path");
}

static std::vector<std::string> getFlags(const std::string &arch) {
  // Without contraction a region rounds alike wherever it is placed.
  return {"--gpu-architecture=" + arch, "--std=c++20",
          "--device-as-default-execution-space", "--fmad=false",
          "--ptxas-options=-v"};
}

std::string rt::describeInputs(const std::string &arch) {
  std::string description;
  for (const std::string &flag : getFlags(arch))
    description += flag + " ";
  return description + "\nheaders " + kHeaderDigest + "\n";
}

Status rt::describeCompiler(const std::string &arch, std::string &description) {
  MOEFUSE_TRY(loadCompiler());
  description =
      "nvrtc " + std::to_string(compiler.version) + " " + describeInputs(arch);
  return MOEFUSE_RT_OK;
}

Status rt::compileCubin(const std::string &source, const std::string &arch,
                        Cubin &cubin) {
  MOEFUSE_TRY(loadCompiler());
  std::vector<std::string> flags = getFlags(arch);
  // NVRTC's own cache would start the driver, and drop the log.
  if (compiler.version >= 1209)
    flags.emplace_back("--no-cache");
  std::vector<const char *> arguments;
  arguments.reserve(flags.size());
  for (const std::string &flag : flags)
    arguments.push_back(flag.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult result = compiler.nvrtcCreateProgram(
      &program, source.c_str(), "kernel.cu", std::size(kHeaderNames),
      kHeaderTexts, kHeaderNames);
  if (result == NVRTC_SUCCESS) {
    result = compiler.nvrtcCompileProgram(
        program, static_cast<int>(arguments.size()), arguments.data());
    size_t size = 0;
    if (compiler.nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS &&
        size > 0) {
      cubin.log.resize(size);
      compiler.nvrtcGetProgramLog(program, cubin.log.data());
      cubin.log.erase(std::remove(cubin.log.begin(), cubin.log.end(), '\0'),
                      cubin.log.end());
    }
    const bool isPTX = findArchitecture(arch)->code == Architecture::Code::PTX;
    if (result == NVRTC_SUCCESS)
      result = (isPTX ? compiler.nvrtcGetPTXSize
                      : compiler.nvrtcGetCUBINSize)(program, &size);
    if (result == NVRTC_SUCCESS) {
      cubin.image.resize(size);
      result = (isPTX ? compiler.nvrtcGetPTX
                      : compiler.nvrtcGetCUBIN)(program, cubin.image.data());
    }
    compiler.nvrtcDestroyProgram(&program);
  }
  if (result != NVRTC_SUCCESS)
    return fail(MOEFUSE_RT_FAILED, std::string("NVRTC failed with ") +
                                       compiler.nvrtcGetErrorString(result) +
                                       ":\n" + cubin.log);
  return MOEFUSE_RT_OK;
}

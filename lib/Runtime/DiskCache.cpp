//===- DiskCache.cpp - Cubins that outlive the process --------------------===//

// An entry is a Header, the whole key, the log and the image. Its file's name
// is only a hash of the key, so a collision costs a compile and nothing else.

#include "DiskCache.h"

#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sys/stat.h>
#include <unistd.h>

using namespace moefuse;
using namespace moefuse::rt;
namespace fs = std::filesystem;

namespace {
struct Header {
  uint64_t format, checksum, keySize, logSize;
};
} // namespace

/// "moefuse1" in a little-endian file.
static constexpr uint64_t kFormat = 0x3165737566656F6D;
static constexpr uintmax_t kMaxEntryBytes = 1 << 28;

/// 64-bit FNV-1a.
static uint64_t hash(std::string_view bytes, uint64_t seed = 0) {
  uint64_t value = 0xCBF29CE484222325 ^ seed;
  for (char byte : bytes)
    value = (value ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return value;
}

/// Empty if the environment names no place for it.
static fs::path getDirectory() {
  auto lookUp = [](const char *name) -> fs::path {
    const char *value = std::getenv(name);
    return value ? value : "";
  };
  if (fs::path chosen = lookUp("MOEFUSE_CACHE_DIR"); !chosen.empty())
    return chosen;
  if (fs::path caches = lookUp("XDG_CACHE_HOME"); !caches.empty())
    return caches / "moefuse";
  if (fs::path home = lookUp("HOME"); !home.empty())
    return home / ".cache" / "moefuse";
  return {};
}

static std::string getFileName(const std::string &key) {
  char name[32];
  std::snprintf(name, sizeof(name), "%016" PRIx64 ".cubin", hash(key));
  return name;
}

std::optional<Cubin> rt::readFromDiskCache(const std::string &key) {
  const fs::path directory = getDirectory();
  const fs::path path = directory / getFileName(key);
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (directory.empty() || error || size < sizeof(Header) ||
      size > kMaxEntryBytes)
    return std::nullopt;

  Header header{};
  std::string body(size - sizeof(Header), '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char *>(&header), sizeof(header));
  file.read(body.data(), static_cast<std::streamsize>(body.size()));
  if (!file || header.format != kFormat || header.keySize != key.size() ||
      header.checksum != hash(body, header.logSize) ||
      body.compare(0, key.size(), key) != 0 ||
      header.logSize > body.size() - key.size())
    return std::nullopt;
  return Cubin{body.substr(key.size() + header.logSize),
               body.substr(key.size(), header.logSize)};
}

static std::error_code getErrno() { return {errno, std::generic_category()}; }

static std::error_code publish(const fs::path &path, std::string_view bytes) {
  std::error_code error;
  // Whoever can write here can run code on this user's GPU.
  if (fs::create_directories(path.parent_path(), error))
    fs::permissions(path.parent_path(), fs::perms::owner_all, error);
  if (error)
    return error;

  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0)
    return getErrno();
  // The directory decides who may read, so that a filled cache can be shared.
  fchmod(file, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
  while (!bytes.empty() && !error) {
    ssize_t written = write(file, bytes.data(), bytes.size());
    if (written >= 0)
      bytes.remove_prefix(written);
    else if (errno != EINTR)
      error = getErrno();
  }
  if (close(file) != 0 && !error)
    error = getErrno();
  if (!error)
    fs::rename(temporary, path, error);
  if (error)
    unlink(temporary.c_str());
  return error;
}

void rt::writeToDiskCache(const std::string &key, const Cubin &cubin) {
  const fs::path directory = getDirectory();
  std::string problem = "neither MOEFUSE_CACHE_DIR nor HOME is set";
  if (!directory.empty()) {
    const std::string body = key + cubin.log + cubin.image;
    const Header header{kFormat, hash(body, cubin.log.size()), key.size(),
                        cubin.log.size()};
    std::string entry(reinterpret_cast<const char *>(&header), sizeof(header));
    std::error_code error = publish(directory / getFileName(key), entry + body);
    if (!error)
      return;
    problem = directory.string() + ": " + error.message();
  }
  static std::atomic<bool> hasWarned = false;
  if (!hasWarned.exchange(true))
    std::fprintf(stderr,
                 "moefuse: warning: cannot write the kernel cache (%s); "
                 "kernels are kept in memory only\n",
                 problem.c_str());
}

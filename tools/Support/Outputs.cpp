//===- Outputs.cpp - Writes several files, or none ------------------------===//

#include "Outputs.h"

#include "moefuse/Execution/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

#include <deque>
#include <filesystem>

using namespace llvm;
using namespace mlir;
namespace fs = sys::fs;

static StringRef getDirectory(StringRef path) {
  return sys::path::has_parent_path(path) ? sys::path::parent_path(path) : ".";
}

/// Such a link, as /dev/stdout leads to, stands for an open descriptor. Its
/// file may have no name, and its holder would miss a replacement.
static bool isInProc(StringRef link) {
  SmallString<64> directory;
  return !fs::real_path(getDirectory(link), directory) &&
         directory.starts_with("/proc/");
}

/// Unlike fs::real_path, it also follows a link to a file that is yet to be.
static std::string followLinks(StringRef path) {
  // As in Linux. It ends a cycle.
  constexpr int kMaxLinks = 40;
  std::filesystem::path file = path.str();
  for (int count = 0; count < kMaxLinks; ++count) {
    std::error_code error;
    std::filesystem::path target = std::filesystem::read_symlink(file, error);
    if (error || isInProc(file.native()))
      break;
    file.replace_filename(target);
  }
  return file;
}

/// Neither need exist.
static bool isSameFile(StringRef first, StringRef second) {
  std::string a = followLinks(first), b = followLinks(second);
  return fs::equivalent(a, b) ||
         (sys::path::filename(a) == sys::path::filename(b) &&
          fs::equivalent(getDirectory(a), getDirectory(b)));
}

bool moe::isReplaceable(StringRef path) {
  return !fs::exists(path) ||
         fs::get_file_type(followLinks(path), /*Follow=*/false) ==
             fs::file_type::regular_file;
}

Error moe::checkOutputs(ArrayRef<StringRef> inputs,
                        ArrayRef<StringRef> outputs) {
  for (auto [index, path] : enumerate(outputs)) {
    if (path == "-" || !isReplaceable(path))
      return invalidArgument("cannot write '{0}': it must be a regular file",
                             path);
    if (!fs::is_directory(getDirectory(path)))
      return invalidArgument("cannot write '{0}': there is no directory '{1}'",
                             path, getDirectory(path));
    for (StringRef input : inputs)
      if (isSameFile(path, input))
        return invalidArgument("cannot write '{0}': it is an input", path);
    for (StringRef earlier : outputs.take_front(index))
      if (isSameFile(path, earlier))
        return invalidArgument("cannot write two outputs to '{0}'", path);
  }
  return Error::success();
}

namespace {
/// A name beside a file, which is removed in the end. Unlike fs::TempFile, it
/// takes a '%' in the directory as it is.
class Temporary {
public:
  explicit Temporary(StringRef sibling)
      : path(formatv("{0}/moefuse-{1:x-}.tmp", getDirectory(sibling),
                     sys::Process::GetRandomNumber())) {
    sys::RemoveFileOnSignal(path);
  }
  Temporary(const Temporary &) = delete;
  ~Temporary() { (void)fs::remove(path); }

  const std::string path;
};

/// A file's next contents, and then its last ones.
class Replacement {
public:
  explicit Replacement(StringRef path)
      : destination(followLinks(path)), draft(destination), old(destination) {}

  std::error_code write(ArrayRef<StringRef> pieces) const {
    // A rename would pass over a file's protection against writing.
    std::error_code error = fs::access(destination, fs::AccessMode::Write);
    if (error && error != std::errc::no_such_file_or_directory)
      return error;
    raw_fd_ostream stream(draft.path, error, fs::CD_CreateNew);
    if (error)
      return error;
    // Not every file system has permissions.
    if (ErrorOr<fs::perms> permissions = fs::getPermissions(destination))
      (void)fs::setPermissions(draft.path, *permissions);
    for (StringRef piece : pieces)
      stream << piece;
    stream.close();
    error = stream.error();
    stream.clear_error();
    return error;
  }

  std::error_code commit() const {
    (void)fs::create_hard_link(destination, old.path);
    return fs::rename(draft.path, destination);
  }

  /// Without an old file to put back, the new one must still go: it would be
  /// taken to belong with the other old ones.
  void undo() const {
    if (fs::rename(old.path, destination))
      (void)fs::remove(destination);
  }

private:
  std::string destination;
  Temporary draft, old;
};
} // namespace

Error moe::writeOutputs(ArrayRef<Output> outputs) {
  auto refuse = [](const Output &output, std::error_code error) {
    return invalidArgument("cannot write '{0}': {1}", output.path,
                           error.message());
  };
  std::deque<Replacement> replacements;
  for (const Output &output : outputs)
    if (std::error_code error =
            replacements.emplace_back(output.path).write(output.pieces))
      return refuse(output, error);
  for (auto [index, output] : enumerate(outputs)) {
    if (std::error_code error = replacements[index].commit()) {
      for (size_t earlier = 0; earlier < index; ++earlier)
        replacements[earlier].undo();
      return refuse(output, error);
    }
  }
  return Error::success();
}

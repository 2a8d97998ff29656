//===- Outputs.cpp - Writes several files, or none ------------------------===//

#include "Outputs.h"

#include "moefuse/Execution/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

using namespace llvm;
using namespace mlir;
namespace fs = sys::fs;

static StringRef getDirectory(StringRef path) {
  return sys::path::has_parent_path(path) ? sys::path::parent_path(path) : ".";
}

/// Neither need exist.
static bool isSameFile(StringRef a, StringRef b) {
  return fs::equivalent(a, b) ||
         (sys::path::filename(a) == sys::path::filename(b) &&
          fs::equivalent(getDirectory(a), getDirectory(b)));
}

Error moe::checkOutputs(StringRef input, ArrayRef<StringRef> outputs) {
  for (auto [index, path] : enumerate(outputs)) {
    if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path)))
      return invalidArgument("cannot write '{0}': it must be a regular file",
                             path);
    if (!fs::is_directory(getDirectory(path)))
      return invalidArgument("cannot write '{0}': there is no directory '{1}'",
                             path, getDirectory(path));
    if (isSameFile(path, input))
      return invalidArgument("cannot write '{0}': it is the input", path);
    for (StringRef earlier : outputs.take_front(index))
      if (isSameFile(path, earlier))
        return invalidArgument("cannot write two outputs to '{0}'", path);
  }
  return Error::success();
}

namespace {
/// A file that is removed unless it is renamed. Unlike fs::TempFile, it takes a
/// '%' in its path as it is.
class Draft {
public:
  Draft() = default;
  Draft(const Draft &) = delete;
  ~Draft() {
    if (!path.empty())
      (void)fs::remove(path);
  }

  std::error_code write(const moe::Output &output) {
    std::string name =
        formatv("{0}.{1:x-}.tmp", output.path, sys::Process::GetRandomNumber());
    std::error_code error;
    raw_fd_ostream stream(name, error, fs::CD_CreateNew);
    if (error)
      return error;
    path = name;
    sys::RemoveFileOnSignal(path);
    stream << output.contents;
    stream.close();
    error = stream.error();
    stream.clear_error();
    return error;
  }

  std::error_code renameTo(StringRef destination) {
    return fs::rename(path, destination);
  }

private:
  std::string path;
};
} // namespace

Error moe::writeOutputs(ArrayRef<Output> outputs) {
  auto refuse = [](const Output &output, std::error_code error) {
    return invalidArgument("cannot write '{0}': {1}", output.path,
                           error.message());
  };
  std::vector<Draft> drafts(outputs.size());
  for (auto [draft, output] : zip_equal(drafts, outputs))
    if (std::error_code error = draft.write(output))
      return refuse(output, error);
  for (auto [index, output] : enumerate(outputs)) {
    if (std::error_code error = drafts[index].renameTo(output.path)) {
      // The new files must not be taken to belong with the old ones.
      for (const Output &written : outputs.take_front(index))
        (void)fs::remove(written.path);
      return refuse(output, error);
    }
  }
  return Error::success();
}

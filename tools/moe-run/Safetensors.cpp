//===- Safetensors.cpp - Reads and writes safetensors files ---------------===//
//
// A file is a little-endian 64-bit length, a JSON header of that length, and
// the tensors' bytes.
//
//===----------------------------------------------------------------------===//

#include "Safetensors.h"

#include "Support/Outputs.h"
#include "moefuse/Execution/Error.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
/// Room for 100,000 tensors.
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
/// The format needs 3 levels. LLVM's parser recurses, and has no limit.
constexpr int kMaxNesting = 16;
constexpr StringLiteral kMetadataKey = "__metadata__";

/// Whether each tensor can have an entry of its own.
static Error checkNames(ArrayRef<Parameter> parameters) {
  llvm::StringSet<> seen;
  for (const Parameter &parameter : parameters) {
    StringRef name = parameter.name;
    if (name == kMetadataKey || !json::isUTF8(name))
      return invalidArgument("a file cannot hold a tensor named '{0}'; give it "
                             "another moe.name",
                             name);
    if (!seen.insert(name).second)
      return invalidArgument(
          "two tensors are named '{0}'; give one another moe.name", name);
  }
  return Error::success();
}

/// A checkpoint may have thousands.
static std::string listNames(ArrayRef<StringRef> names) {
  constexpr size_t shown = 20;
  std::string list = "[" + llvm::join(names.take_front(shown), ", ");
  if (names.size() > shown)
    list += llvm::formatv(" and {0} more", names.size() - shown);
  return list + "]";
}

static bool nestsTooDeeply(StringRef text) {
  int depth = 0;
  bool isInString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    char c = text[index];
    if (c == '"')
      isInString = !isInString;
    else if (isInString)
      index += c == '\\';
    else if (c == ']' || c == '}')
      --depth;
    else if ((c == '[' || c == '{') && ++depth > kMaxNesting)
      return true;
  }
  return false;
}

/// Removes the header from `contents`, which leaves the data.
static Expected<json::Object> takeHeader(StringRef &contents) {
  if (contents.size() < kLengthBytes)
    return invalidArgument("a safetensors file has at least {0} bytes, but "
                           "this has {1}",
                           kLengthBytes, contents.size());
  uint64_t length = llvm::support::endian::read64le(contents.data());
  contents = contents.drop_front(kLengthBytes);
  if (length > contents.size())
    return invalidArgument("not a safetensors file, or cut short: the header "
                           "claims {0} bytes, but only {1} follow",
                           length, contents.size());
  if (length > kMaxHeaderBytes)
    return invalidArgument("the header has {0} bytes, but the limit is {1}",
                           length, kMaxHeaderBytes);
  StringRef text = contents.take_front(length);
  contents = contents.drop_front(length);
  if (nestsTooDeeply(text))
    return invalidArgument("the header nests deeper than the limit of {0}",
                           kMaxNesting);
  Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return invalidArgument("the header is not JSON: {0}",
                           toString(parsed.takeError()));
  if (json::Object *header = parsed->getAsObject())
    return std::move(*header);
  return invalidArgument("the header is not a JSON object");
}

static std::string getDtype(DataType type) {
  bool isFP8 = type == DataType::E4M3 || type == DataType::E5M2 ||
               type == DataType::E8M0;
  return (isFP8 ? "F8_" : "") + StringRef(getName(type)).upper();
}

static Error reportCut(StringRef name, int64_t end, size_t size) {
  return invalidArgument(
      "'{0}' ends at byte {1} of the data, but the file holds only {2}", name,
      end, size);
}

static Expected<Tensor> readTensor(const Parameter &parameter,
                                   const json::Value &entry, StringRef data) {
  StringRef name = parameter.name;
  std::string dtype;
  std::vector<int64_t> shape, offsets;
  json::Path::Root root(name);
  json::ObjectMapper fields(entry, root);
  if (!fields || !fields.map("dtype", dtype) || !fields.map("shape", shape) ||
      !fields.map("data_offsets", offsets))
    return invalidArgument("the header's entry for '{0}' is damaged: {1}", name,
                           toString(root.getError()));

  if (dtype != getDtype(parameter.type))
    return invalidArgument("'{0}' must have dtype {1}, but has {2}", name,
                           getDtype(parameter.type), dtype);
  if (shape.size() != parameter.shape.size())
    return invalidArgument("'{0}' must have rank {1}, but has shape {2}", name,
                           parameter.shape.size(), formatShape(shape));
  std::optional<int64_t> bytes = getByteSize(parameter.type, shape);
  if (!bytes)
    return invalidArgument("'{0}' has the impossible shape {1}", name,
                           formatShape(shape));
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] ||
      offsets[1] - offsets[0] != *bytes)
    return invalidArgument(
        "'{0}' of shape {1} must span {2} bytes, but has data_offsets {3}",
        name, formatShape(shape), *bytes, formatShape(offsets));
  if (static_cast<uint64_t>(offsets[1]) > data.size())
    return reportCut(name, offsets[1], data.size());

  Expected<Tensor> tensor = Tensor::create(parameter.type, shape);
  if (tensor)
    std::copy_n(data.data() + offsets[0], *bytes, tensor->getBytes().data());
  return tensor;
}

/// The format leaves no byte to two tensors or to none. Otherwise a file that
/// has grown, as by a conversion of line ends, would be read at wrong offsets.
static Error checkCoverage(const json::Object &header,
                           ArrayRef<StringRef> names, int64_t size) {
  std::vector<std::tuple<int64_t, int64_t, StringRef>> spans;
  for (StringRef name : names) {
    std::vector<int64_t> offsets;
    json::Path::Root root(name);
    json::ObjectMapper fields(*header.get(name), root);
    if (!fields || !fields.map("data_offsets", offsets) ||
        offsets.size() != 2 || offsets[1] < offsets[0])
      return invalidArgument("the header's entry for '{0}' is damaged: it must "
                             "have two data_offsets, in order",
                             name);
    spans.emplace_back(offsets[0], offsets[1], name);
  }
  llvm::sort(spans);
  int64_t covered = 0;
  for (auto [begin, end, name] : spans) {
    if (begin != covered)
      return invalidArgument("tensors must follow each other, so '{0}' must "
                             "begin at byte {1} of the data, but begins at {2}",
                             name, covered, begin);
    if (end > size)
      return reportCut(name, end, size);
    covered = end;
  }
  if (covered != size)
    return invalidArgument("the tensors have {0} bytes, but {1} follow the "
                           "header; the file may have been copied as text",
                           covered, size);
  return Error::success();
}

Expected<std::vector<Tensor>>
moe::parseSafetensors(StringRef contents, ArrayRef<Parameter> parameters) {
  if (Error error = checkNames(parameters))
    return error;
  Expected<json::Object> header = takeHeader(contents);
  if (!header)
    return header.takeError();

  SmallVector<StringRef> names;
  for (const auto &entry : *header)
    if (StringRef(entry.first) != kMetadataKey)
      names.push_back(entry.first);
  llvm::sort(names);

  std::vector<Tensor> tensors;
  for (const Parameter &parameter : parameters) {
    const json::Value *entry = header->get(parameter.name);
    if (!entry)
      return invalidArgument("no tensor is named '{0}'; the file has {1}",
                             parameter.name, listNames(names));
    if (Error error = readTensor(parameter, *entry, contents)
                          .moveInto(tensors.emplace_back()))
      return error;
  }
  if (Error error = checkCoverage(*header, names, contents.size()))
    return error;
  for (const Parameter &parameter : parameters)
    llvm::erase(names, parameter.name);
  if (!names.empty())
    llvm::WithColor::warning(llvm::errs(), "moe-run")
        << "no argument takes the inputs " << listNames(names) << "\n";
  return tensors;
}

Expected<std::vector<Tensor>>
moe::readSafetensors(StringRef path, ArrayRef<Parameter> parameters) {
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    return llvm::createFileError(path, file.getError());
  auto tensors = parseSafetensors((*file)->getBuffer(), parameters);
  if (!tensors)
    return llvm::createFileError(path, tensors.takeError());
  return tensors;
}

using NamedTensor = std::pair<std::string, Tensor>;

static std::string makeHeader(ArrayRef<NamedTensor> tensors) {
  json::Object entries;
  size_t offset = 0;
  for (const auto &[name, tensor] : tensors) {
    size_t end = offset + tensor.getBytes().size();
    entries[name] = json::Object{{"dtype", getDtype(tensor.getType())},
                                 {"shape", json::Array(tensor.getShape())},
                                 {"data_offsets", json::Array{offset, end}}};
    offset = end;
  }
  std::string header;
  llvm::raw_string_ostream(header) << json::Value(std::move(entries));
  // Readers that map the file want aligned data.
  header.resize(llvm::alignTo(header.size(), 8), ' ');
  return header;
}

Error moe::writeSafetensors(StringRef path, ArrayRef<Parameter> parameters,
                            ArrayRef<Tensor> tensors) {
  if (Error error = checkNames(parameters))
    return llvm::createFileError(path, std::move(error));
  std::vector<NamedTensor> named;
  for (auto [parameter, tensor] : llvm::zip_equal(parameters, tensors))
    named.emplace_back(parameter.name, tensor);
  // The widest first, so that each starts at a multiple of its element's size.
  llvm::sort(named, [](const NamedTensor &a, const NamedTensor &b) {
    return std::pair(-getByteWidth(a.second.getType()), a.first) <
           std::pair(-getByteWidth(b.second.getType()), b.first);
  });
  std::string header = makeHeader(named);
  std::array<char, kLengthBytes> length;
  llvm::support::endian::write64le(length.data(), header.size());
  Output output{path, {StringRef(length.data(), length.size()), header}};
  for (const Tensor &tensor : llvm::make_second_range(named))
    output.pieces.emplace_back(tensor.getBytes().data(),
                               tensor.getBytes().size());
  return writeOutputs(output);
}

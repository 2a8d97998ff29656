//===- Manifest.cpp - What an object tells the runtime --------------------===//

#include "Manifest.h"

#include <charconv>

using namespace moefuse;
using namespace moefuse::rt;

/// Passes a record's fields, in order, to a Printer or a Parser.
template <typename Record, typename Visitor>
static void visitFields(Record &r, Visitor &visit) {
  using Type = std::remove_const_t<Record>;
  if constexpr (std::is_same_v<Type, Manifest>)
    visit(r.release, r.functions, r.kernels);
  else if constexpr (std::is_same_v<Type, Contract>)
    visit(r.name, r.runsOnGPU, r.numArguments, r.parameters, r.groups);
  else if constexpr (std::is_same_v<Type, TensorContract>)
    visit(r.name, r.elementBytes, r.shape, r.rowsOf, r.extent.factor,
          r.extent.offset, r.extent.divisor, r.largestFactor, r.inPlace,
          r.isPerExpert, r.isRouting, r.hasAnyStrides, r.mustBeContiguous);
  else if constexpr (std::is_same_v<Type, GroupsContract>)
    visit(r.count, r.isMasked, r.rowsOf, r.multiple, r.argument);
  else if constexpr (std::is_same_v<Type, EmbeddedKernel>)
    visit(r.spec, r.region, r.scratch.fixed, r.scratch.perRow, r.variants);
  else
    visit(r.interface, r.image);
}

namespace {

class Printer {
public:
  template <typename... Fields>
  void operator()(const Fields &...fields) {
    (print(fields), ...);
  }

  std::string text;

private:
  template <typename T>
  void print(const T &value) {
    if constexpr (std::is_integral_v<T>)
      text += std::to_string(static_cast<int64_t>(value)) + ' ';
    else
      visitFields(value, *this);
  }
  void print(const std::optional<unsigned> &index) {
    print(index ? int64_t{*index} : -1);
  }
  void print(const std::string &bytes) {
    print(bytes.size());
    text += bytes;
  }
  template <typename T>
  void print(const std::vector<T> &list) {
    print(list.size());
    for (const T &element : list)
      print(element);
  }
};

/// After an error, every number reads as 0.
class Parser {
public:
  explicit Parser(std::string_view text) : rest(text) {}

  template <typename... Fields>
  void operator()(Fields &...fields) {
    (read(fields), ...);
  }

  bool hasReadAll() const { return !hasFailed && rest.empty(); }

private:
  int64_t readNumber() {
    int64_t number = 0;
    const char *end = rest.data() + rest.size();
    auto [next, error] = std::from_chars(rest.data(), end, number);
    hasFailed |= error != std::errc() || next == end || *next != ' ';
    if (hasFailed)
      return 0;
    rest.remove_prefix(next + 1 - rest.data());
    return number;
  }
  /// Every element takes a byte or more.
  size_t readLength() {
    size_t length = readNumber();
    hasFailed |= length > rest.size();
    return hasFailed ? 0 : length;
  }

  template <typename T>
  void read(T &value) {
    if constexpr (std::is_integral_v<T>)
      value = static_cast<T>(readNumber());
    else
      visitFields(value, *this);
  }
  void read(std::optional<unsigned> &index) {
    if (int64_t number = readNumber(); number >= 0)
      index = number;
  }
  void read(std::string &bytes) {
    size_t length = readLength();
    bytes = rest.substr(0, length);
    rest.remove_prefix(length);
  }
  template <typename T>
  void read(std::vector<T> &list) {
    list.resize(readLength());
    for (T &element : list)
      read(element);
  }

  std::string_view rest;
  bool hasFailed = false;
};

} // namespace

std::string Manifest::str() const {
  Printer printer;
  printer(*this);
  return std::move(printer.text);
}

std::optional<Manifest> Manifest::parse(std::string_view text) {
  Manifest manifest;
  Parser parser(text);
  parser(manifest);
  if (!parser.hasReadAll())
    return std::nullopt;
  return manifest;
}

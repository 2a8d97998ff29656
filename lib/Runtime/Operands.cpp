//===- Operands.cpp - Checks a launch's tensors against its spec ----------===//

#include "Operands.h"

#include <algorithm>
#include <utility>

using namespace moefuse;
using namespace moefuse::rt;

/// A ragged tensor map subtracts a row's stride from this.
static constexpr StrideLimit kRowLimit = {"rows", 32};
/// The GEMMs multiply by this in 32 bits.
static constexpr StrideLimit kScaleLimit = {"scales", 4};
static constexpr StrideLimit kMatrixLimit = {"matrices", 1024};

static std::string printList(const int64_t *values, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i)
    text += (i ? ", " : "") + std::to_string(values[i]);
  return "[" + text + "]";
}

intptr_t Tensor::getOffsetBits() const {
  return reinterpret_cast<intptr_t>(data) | rowStride | matrixStride |
         matrixBits;
}

Tensor OperandReader::reject(const char *name, const std::string &problem) {
  status = fail(MOEFUSE_RT_INVALID_ARGUMENT, std::string(name) + " of a " +
                                                 getName(spec.kind) +
                                                 " kernel " + problem);
  return {};
}

int64_t OperandReader::checkStride(const char *name,
                                   const moefuse_rt_tensor &operand, int axis,
                                   DataType type, StrideLimit limit) {
  // The stride of an axis with one entry means nothing.
  if (status || axis < 0 || operand.sizes[axis] == 1)
    return 0;
  const int64_t stride = operand.strides[axis], bytes = getByteWidth(type);
  if (stride >= 0 && stride < (limit.gibibytes << 30) / bytes)
    return stride * bytes;
  reject(name, std::string("must have a stride between ") + limit.between +
                   " from 0 to under " + std::to_string(limit.gibibytes) +
                   " GiB, got " + std::to_string(stride) + " elements of " +
                   std::to_string(8 * bytes) + " bits");
  return 0;
}

Tensor OperandReader::check(const char *name, const moefuse_rt_tensor &operand,
                            DataType type,
                            std::initializer_list<int64_t> shape) {
  if (status)
    return {};
  const size_t rank = shape.size();
  if (!std::equal(shape.begin(), shape.end(), operand.sizes))
    return reject(name, "must have shape " + printList(shape.begin(), rank) +
                            ", got " + printList(operand.sizes, rank));
  if (std::count(shape.begin(), shape.end(), 0))
    return {};

  const int last = static_cast<int>(rank) - 1;
  if (operand.sizes[last] != 1 && operand.strides[last] != 1)
    return reject(name, "must have contiguous rows, got strides " +
                            printList(operand.strides, rank));
  const Tensor tensor = {
      static_cast<char *>(operand.data), operand.sizes[last],
      checkStride(name, operand, last - 1, type, kRowLimit),
      checkStride(name, operand, last - 2, type, kMatrixLimit)};
  if (status)
    return {};
  const intptr_t address = reinterpret_cast<intptr_t>(operand.data);
  if (address == 0 || address % getByteWidth(type) != 0)
    return reject(name, "has a null or misaligned address");
  if (needsAlignment && rank > 1 && !tensor.isAligned())
    return reject(name, "must have an address and strides that are multiples "
                        "of 16 bytes, got an address at byte " +
                            std::to_string(address % kAccessAlignment) +
                            " and strides of " +
                            printList(operand.strides, rank) + " elements");
  return tensor;
}

Tensor OperandReader::takeWeight(const char *name, DataType type,
                                 int64_t outFeatures) {
  const int64_t height = spec.transposed ? spec.depth : outFeatures;
  const int64_t width = spec.transposed ? outFeatures : spec.depth;
  return takeStack(name, type, height, width, spec.perExpert);
}

Tensor OperandReader::takeStack(const char *name, DataType type, int64_t height,
                                int64_t width, bool isApart) {
  if (!isApart || !next->data)
    return take(name, type, {spec.groups, height, width});

  // Check the lowest tensor as if it began a stack.
  auto *matrices = static_cast<char *const *>(next->data);
  moefuse_rt_tensor lowest = *next++;
  lowest.data = *std::min_element(matrices, matrices + spec.groups);
  lowest.strides[0] = 0;
  Tensor tensor = check(name, lowest, type, {spec.groups, height, width});
  const int64_t alignment =
      needsAlignment ? kAccessAlignment : getByteWidth(type);
  for (int64_t i = 0; i < spec.groups && !status; ++i) {
    tensor.matrixBits |= reinterpret_cast<intptr_t>(matrices[i]);
    if (tensor.matrixBits % alignment != 0)
      return reject(name, "must lie at a multiple of " +
                              std::to_string(alignment) +
                              " bytes for each expert, "
                              "but does not for expert " +
                              std::to_string(i));
  }
  tensor.matrices = matrices;
  return tensor;
}

device::Span *OperandReader::takeGroups() {
  const char *name = "the groups";
  const Tensor groups = take(name, DataType::I32, {spec.groups + 1, 2});
  if (!status && (groups.rowStride != sizeof(device::Span) ||
                  reinterpret_cast<intptr_t>(groups.data) % groups.rowStride))
    reject(name, "must be contiguous and aligned to 8 bytes");
  if (!status && spec.hasGaps && rows % spec.groups != 0)
    reject(name, "are masked, so the rows must be a multiple of " +
                     std::to_string(spec.groups) + ", got " +
                     std::to_string(rows));
  return reinterpret_cast<device::Span *>(groups.data);
}

int *OperandReader::takeRouting() {
  const char *name = "the routing";
  if (!status && rows % spec.topK != 0)
    reject(name, "must have " + std::to_string(spec.topK) +
                     " rows for each token, got " + std::to_string(rows) +
                     " rows");
  const int64_t tokens = rows / spec.topK;
  const Tensor routing = take(name, DataType::I32, {tokens, 2 * spec.topK});
  if (!status && tokens > 1 &&
      routing.rowStride != routing.columns * getByteWidth(DataType::I32))
    reject(name, "must be contiguous");
  return reinterpret_cast<int *>(routing.data);
}

device::ScaleView
OperandReader::takeScales(const char *name,
                          std::initializer_list<int64_t> shape, DataType type) {
  // Check all but the strides within a matrix as for any tensor.
  const moefuse_rt_tensor &scales = *next++;
  const int last = static_cast<int>(shape.size()) - 1;
  moefuse_rt_tensor plain = scales;
  plain.strides[last] = 1;
  if (last > 0)
    plain.strides[last - 1] = 0;
  const bool wasStrict = std::exchange(needsAlignment, false);
  const Tensor tensor = check(name, plain, type, shape);
  needsAlignment = wasStrict;
  if (!tensor.data)
    return {};
  return {tensor.data, tensor.matrixStride,
          checkStride(name, scales, last - 1, type, kScaleLimit),
          checkStride(name, scales, last, type, kScaleLimit)};
}

device::View OperandReader::takeGlobalScales(const char *name, int64_t count) {
  const device::ScaleView scales = takeScales(name, {count});
  return {scales.data, scales.columnStride};
}

device::View OperandReader::takeOperandScales(size_t operand) {
  if (!spec.globalScales[operand])
    return {};
  return takeGlobalScales("the global scales",
                          next->sizes[0] == 1 ? 1 : spec.groups);
}

Tensor OperandReader::takeCodes(const char *name, const Format &format,
                                int64_t columns) {
  const int64_t rowBytes = format.countCodeColumns(columns);
  const std::initializer_list<int64_t> shape = {
      format.countCodeRows(rows, spec.groups), rowBytes};
  if (format.layout != Layout::TokenMajor)
    return take(name, format.getCodeType(), shape);

  // The operand's shape gives only the size. What it holds are panels.
  const bool wasStrict = std::exchange(needsAlignment, false);
  const Tensor bytes = take(name, format.getCodeType(), shape);
  needsAlignment = wasStrict;
  const int64_t columnBytes = format.countCodeColumns(kPanelRows);
  const Tensor panels = {bytes.data, columnBytes, columnBytes,
                         columns * columnBytes};
  if (!status && (bytes.rowStride != rowBytes || !panels.isAligned()))
    return reject(name, "is token-major, so it must be contiguous and lie at a "
                        "multiple of 16 bytes");
  return panels;
}

Tensor *OperandReader::splitPair(const Tensor &pair, DataType type,
                                 Tensor *slots) const {
  slots[0] = slots[1] = pair;
  if (spec.interleave == 0 && pair.data) {
    slots[0].columns = slots[1].columns = spec.width;
    slots[1].data += spec.width * getByteWidth(type);
  }
  return slots + 2;
}

Tensor *OperandReader::takePort(const char *name, Port port, Tensor *slots) {
  switch (port.role) {
  case PortRole::Pair:
    return splitPair(take(name, port.type, {rows, 2 * spec.width}), port.type,
                     slots);
  case PortRole::Each:
    *slots = take(name, port.type, {rows, spec.width});
    break;
  case PortRole::Row:
    *slots = take(name, port.type, {rows});
    break;
  case PortRole::Group:
    *slots = take(name, port.type, {spec.groups});
    break;
  case PortRole::GroupColumn:
    *slots = take(name, port.type, {spec.groups, spec.width});
    break;
  }
  return slots + 1;
}

//===- Operands.h - Checks a launch's tensors against its spec --*- C++ -*-===//

#ifndef MOEFUSE_RUNTIME_OPERANDS_H
#define MOEFUSE_RUNTIME_OPERANDS_H

#include "Params.h"
#include "Status.h"

#include "moefuse/Runtime/KernelSpec.h"

#include <initializer_list>

namespace moefuse::rt {

/// A checked tensor, as a stack of matrices. Strides are in bytes.
struct Tensor {
  char *data = nullptr;
  int64_t columns = 0, rowStride = 0, matrixStride = 0;

  /// If the matrices lie apart, their addresses. `data` is then the lowest.
  char *const *matrices = nullptr;
  /// Every bit that is set in one of those addresses.
  intptr_t matrixBits = 0;

  device::View getView() const { return {data, rowStride}; }
  /// It has scales, global scales or neither.
  device::Stack getStack(device::ScaleView scales = {},
                         device::View globalScales = {}) const {
    if (globalScales.data)
      scales = {globalScales.data, globalScales.stride, 0, 0};
    return {getView(), matrixStride, scales};
  }
  /// Whether a portable GEMM can load it 16 bytes at a time.
  bool allowsCopies() const { return isAligned() && rowStride <= UINT32_MAX; }
  /// Every row begins at a multiple of this number's lowest bit.
  intptr_t getOffsetBits() const;
  bool isAligned() const { return getOffsetBits() % kAccessAlignment == 0; }
};

/// What a stride must stay under.
struct StrideLimit {
  const char *between;
  int64_t gibibytes;
};

/// Takes a launch's operands in order. After the first mismatch it hands out
/// empty tensors, and `getStatus` fails.
class OperandReader {
public:
  OperandReader(const KernelSpec &spec, const moefuse_rt_tensor *operands,
                int64_t rows)
      : spec(spec), next(operands), rows(rows) {}

  Tensor take(const char *name, DataType type,
              std::initializer_list<int64_t> shape) {
    return check(name, *next++, type, shape);
  }

  /// Takes a weight or its gradient, in the layout that the spec gives.
  Tensor takeWeight(const char *name, DataType type, int64_t outFeatures);

  device::Span *takeGroups();

  /// Takes a routing: entry 2r is the slot of row r, and 2s + 1 the row of s.
  int *takeRouting();

  /// Takes scales or maxima, whose rows need not be contiguous.
  device::ScaleView takeScales(const char *name,
                               std::initializer_list<int64_t> shape,
                               DataType type = DataType::F32);

  /// Takes `count` global scales, or their maxima. The stride of one is 0.
  device::View takeGlobalScales(const char *name, int64_t count);

  /// Takes those of a GEMM's operand, if it brings any: one, or one by group.
  device::View takeOperandScales(size_t operand);

  const device::u64 *takeSeed() {
    return reinterpret_cast<const device::u64 *>(
        take("the seed", DataType::I64, {1}).data);
  }

  /// Takes the codes of a quantized matrix with the launch's rows. The tensor's
  /// columns count bytes.
  Tensor takeCodes(const char *name, const Format &format, int64_t columns);

  /// Takes the scales or maxima of such a matrix.
  device::ScaleView takeScales(const char *name, const Format &format,
                               int64_t columns) {
    return takeScales(name,
                      {format.countScaleRows(rows, spec.groups),
                       format.countScaleColumns(columns)},
                      format.getScaleType());
  }

  /// Takes a matrix for each group: one tensor, or one each if `isApart`.
  Tensor takeStack(const char *name, DataType type, int64_t height,
                   int64_t width, bool isApart);

  /// Appends one tensor for each slot of the port, and returns their end.
  Tensor *takePort(const char *name, Port port, Tensor *slots);

  /// Makes a pair that runs along the columns two slots, and returns their end.
  Tensor *splitPair(const Tensor &pair, DataType type, Tensor *slots) const;

  /// From now on, matrices must allow TMA.
  void requireAlignment() { needsAlignment = true; }

  Status getStatus() const { return status; }

private:
  Tensor check(const char *name, const moefuse_rt_tensor &operand,
               DataType type, std::initializer_list<int64_t> shape);
  /// Returns it in bytes, or 0 if `axis` is negative.
  int64_t checkStride(const char *name, const moefuse_rt_tensor &operand,
                      int axis, DataType type, StrideLimit limit);
  Tensor reject(const char *name, const std::string &problem);

  const KernelSpec &spec;
  const moefuse_rt_tensor *next;
  const int64_t rows;
  bool needsAlignment = false;
  Status status = MOEFUSE_RT_OK;
};

} // namespace moefuse::rt

#endif // MOEFUSE_RUNTIME_OPERANDS_H

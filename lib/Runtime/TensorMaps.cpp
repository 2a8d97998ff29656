//===- TensorMaps.cpp - Describes tensors to TMA --------------------------===//

#include "TensorMaps.h"

#include "Driver.h"

#include "moefuse/Runtime/TilePlan.h"

#include <array>
#include <climits>

using namespace moefuse;
using namespace moefuse::rt;

static_assert(sizeof(device::TensorMap) == sizeof(CUtensorMap));

static Status encode(char *data, const std::array<int64_t, 4> &extents,
                     const std::array<int64_t, 3> &strides, Access access,
                     device::TensorMap &map) {
  const cuuint32_t box[] = {kBoxExtent, access == Access::Load ? 64u : 16u, 1,
                            1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  // Copies move bits, so one 16-bit type serves for all.
  MOEFUSE_TRY_DRIVER(
      cuTensorMapEncodeTiled, reinterpret_cast<CUtensorMap *>(&map),
      CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, data,
      reinterpret_cast<const cuuint64_t *>(extents.data()),
      reinterpret_cast<const cuuint64_t *>(strides.data()), box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return MOEFUSE_RT_OK;
}

Status rt::encodeRaggedMap(const Tensor &tensor, Access access,
                           device::TensorMap &map) {
  // kRaggedRows times this is a multiple of 2^64.
  constexpr int64_t kWrappingStride = int64_t(1) << 35;
  return encode(
      tensor.data, {tensor.columns, device::kRaggedRows, INT_MAX, INT_MAX},
      {tensor.rowStride, kWrappingStride - tensor.rowStride, tensor.rowStride},
      access, map);
}

Status rt::encodeStackMap(const Tensor &tensor, int64_t rows, int64_t groups,
                          Access access, device::TensorMap &map) {
  return encode(tensor.data, {tensor.columns, rows, groups, 1},
                {tensor.rowStride, tensor.matrixStride, tensor.matrixStride},
                access, map);
}

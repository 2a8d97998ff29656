//===- LaunchWgrad.cpp - Launches a weight gradient -----------------------===//

#include "Launch.h"

#include "moefuse/Runtime/TilePlan.h"

using namespace moefuse;
using namespace moefuse::rt;

/// The kernel adds in place, so the result must first hold the addend.
static Status copyAddend(const Launch &launch, const Tensor &addend,
                         const Tensor &result) {
  const KernelSpec &spec = launch.spec;
  const int64_t elementBytes = getByteWidth(spec.results[0].type);
  const int64_t matrixBytes = spec.width * spec.depth * elementBytes;
  auto getMatrix = [](const Tensor &tensor, int64_t group) {
    return reinterpret_cast<CUdeviceptr>(
        tensor.matrices ? tensor.matrices[group]
                        : tensor.data + group * tensor.matrixStride);
  };
  auto isOneBlock = [&](const Tensor &tensor) {
    return !tensor.matrices && tensor.matrixStride == matrixBytes;
  };
  const int64_t atOnce =
      isOneBlock(addend) && isOneBlock(result) ? spec.groups : 1;
  for (int64_t group = 0; group < spec.groups; group += atOnce) {
    const CUdeviceptr from = getMatrix(addend, group);
    const CUdeviceptr to = getMatrix(result, group);
    if (from == to && addend.rowStride == result.rowStride)
      continue;
    if (addend.rowStride != result.rowStride ||
        result.rowStride != result.columns * elementBytes)
      return fail(MOEFUSE_RT_INVALID_ARGUMENT,
                  "a weight gradient's addend must be its result's own buffer, "
                  "or else both must be contiguous");
    MOEFUSE_TRY_DRIVER(cuMemcpyAsync, to, from, atOnce * matrixBytes,
                       launch.stream);
  }
  return MOEFUSE_RT_OK;
}

Status rt::launchWgrad(Launch &launch) {
  const KernelSpec &spec = launch.spec;
  const DataType resultType = spec.results[0].type;
  OperandReader &operands = launch.operands;
  device::WgradParams params = {};
  params.spans = operands.takeGroups();
  params.scratch = launch.scratch;

  operands.requireAlignment();
  Tensor a = operands.take("the output's gradient", spec.type,
                           {launch.rows, spec.width});
  Tensor b = operands.take("the input", spec.type, {launch.rows, spec.depth});
  if (!spec.inputs.empty())
    params.biasScale =
        operands.take("the bias scale", spec.inputs[0].type, {launch.rows})
            .getView();
  Tensor addend;
  if (spec.accumulates)
    addend = operands.takeWeight("the addend", resultType, spec.width);
  const Tensor result =
      operands.takeWeight("the weight's gradient", resultType, spec.width);
  if (spec.results.size() > 1)
    params.biasGradient = operands
                              .take("the bias's gradient", spec.results[1].type,
                                    {spec.groups, spec.width})
                              .getView();
  MOEFUSE_TRY(operands.getStatus());

  if (spec.transposed)
    std::swap(a, b);
  // With no rows the kernel loads nothing, but still writes zeros.
  if (launch.rows > 0) {
    MOEFUSE_TRY(encodeRaggedMap(a, Access::Load, params.a));
    MOEFUSE_TRY(encodeRaggedMap(b, Access::Load, params.b));
  }
  const int64_t resultRows = spec.transposed ? spec.depth : spec.width;
  MOEFUSE_TRY(encodeStackMap(result, resultType, resultRows, spec.groups,
                             Access::Store, params.result));
  ExpertOffsets offsets;
  appendOffsets(result, spec.groups, offsets);
  if (spec.accumulates)
    MOEFUSE_TRY(copyAddend(launch, addend, result));

  const int64_t tiles =
      spec.groups * divideCeil(resultRows, spec.tiling.rows) *
      TilePlan(spec, spec.tiling, kHopperSharedMemory).columnTiles;
  return launch.enqueueGemm(tiles, &params, offsets);
}

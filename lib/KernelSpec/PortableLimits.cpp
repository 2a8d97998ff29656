//===- PortableLimits.cpp - What the portable GEMMs can do ----------------===//
//
// Every linear and every wgrad is within these limits on its own. They only
// decide what may join it.
//
//===----------------------------------------------------------------------===//

#include "Limits.h"

#include "moefuse/Runtime/Architecture.h"
#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>

using namespace moefuse;
using namespace moefuse::limits;

static Violation checkFormats(const KernelSpec &spec) {
  if (auto violation = checkCodes(spec))
    return violation;
  for (const Format &format : spec.formats) {
    if (format.blockColumns == kWholeGroup ||
        (format.blockRows == kWholeGroup &&
         format.layout != Layout::TokenMajor))
      return "only a token-major operand has a block for each group";
    if (format.layout == Layout::TokenMajor && format.blockRows > 0 &&
        format.blockRows != kPanelRows)
      return "a token-major block must have " + std::to_string(kPanelRows) +
             " rows, a group's or all, got " + std::to_string(format.blockRows);
    if (auto violation = checkRange(
            "a block's extent",
            std::max({format.blockRows, format.blockColumns, int64_t(1)}), 1,
            kMaxRows))
      return violation;
  }
  const Layout first = spec.formats[0].layout, second = spec.formats[1].layout;
  if (spec.kind == KernelKind::Wgrad) {
    if (first != Layout::TokenMajor || second != Layout::TokenMajor)
      return "a wgrad's quantized operands must be token-major";
    return std::nullopt;
  }
  if (first == Layout::ColumnMajor)
    return "only a stack of matrices can be column-major";
  if (second != (spec.transposed ? Layout::ColumnMajor : Layout::RowMajor))
    return "a quantized weight's contracted axis must be contiguous";
  return std::nullopt;
}

static Violation checkPortableLinear(const KernelSpec &spec) {
  if (auto violation = checkRegionAndProducts(spec))
    return violation;
  for (const Port &port : spec.inputs)
    if (port.format)
      return "an epilogue reads no quantized input";
  for (const Port &port : spec.results)
    if (port.format)
      return "a portable epilogue does not quantize";
  for (const std::vector<Port> *ports : {&spec.inputs, &spec.results})
    for (const Port &port : *ports)
      if (!isFloat(port.type))
        return "a region's values must be bf16, f16 or f32, got " +
               getName(port.type);
  for (size_t i = 0; i < spec.products.size(); ++i)
    if (spec.inputs[i].type != spec.type)
      return "a linear supplies an input of its own type, " +
             getName(spec.type) + ", got " + getName(spec.inputs[i].type);
  return checkEpilogueSlots(spec);
}

static Violation checkPortableWgrad(const KernelSpec &spec) {
  if (auto violation = checkWgrad(spec))
    return violation;
  if (spec.results.size() > 1)
    return "a portable wgrad does not sum a bias's gradient";
  if (!isFloat(spec.results[0].type) || spec.results[0].format)
    return "a weight's gradient must be bf16, f16 or f32";
  return std::nullopt;
}

Violation limits::checkPortable(const KernelSpec &spec, int64_t sharedMemory) {
  if (!findArchitecture(spec.arch))
    return "the portable kernels need one of " + listArchitectures() +
           ", got " + spec.arch;
  if (!isFloat(spec.type))
    return "a GEMM's type must be bf16, f16 or f32, got " + getName(spec.type);
  if (!spec.formats.empty())
    if (auto violation = checkFormats(spec))
      return violation;
  if (auto violation = checkGemmExtents(spec))
    return violation;
  if (auto violation = spec.kind == KernelKind::Linear
                           ? checkPortableLinear(spec)
                           : checkPortableWgrad(spec))
    return violation;
  return checkPortableTiling(spec, sharedMemory);
}

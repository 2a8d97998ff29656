//===- Source.cpp - Instantiates the kernels on a spec --------------------===//

#include "Source.h"

#include "Params.h"

#include "moefuse/Runtime/TilePlan.h"

#include <algorithm>
#include <cctype>

using namespace moefuse;
using namespace moefuse::rt;
using std::to_string;

static bool isVectorizable(const KernelSpec &spec) {
  constexpr int64_t kColumns = device::kVectorColumns;
  return spec.width % kColumns == 0 &&
         (spec.interleave % kColumns == 0 || kColumns % spec.interleave == 0);
}

int64_t rt::getRowThreads(const KernelSpec &spec) {
  const int64_t accesses =
      spec.width / (isVectorizable(spec) ? device::kVectorColumns : 1);
  // The largest team that idles at most an eighth of the time, but no smaller
  // than it takes to use whole cache lines.
  int64_t threads = device::kBlockThreads;
  while (threads > std::min<int64_t>(accesses, 8) &&
         divideCeil(accesses, threads) * threads * 7 > accesses * 8)
    threads /= 2;
  return threads;
}

std::optional<std::string> rt::getFunctionName(const KernelSpec &spec,
                                               Phase phase) {
  if (phase == Phase::Main)
    return "moefuse_" + getName(spec.kind);
  if (!spec.isGemm())
    return std::nullopt;
  if (phase == Phase::Reset)
    return "moefuse_reset";
  if (TilePlan(spec, spec.tiling, kHopperSharedMemory).rowSums > 0)
    return "moefuse_row_sums";
  return std::nullopt;
}

static std::string spell(bool flag) { return flag ? "true" : "false"; }

static std::string spell(DataType type) {
  std::string name = getName(type);
  std::transform(name.begin(), name.end(), name.begin(), ::toupper);
  return name;
}

static std::vector<const char *> getSlotRoles(PortRole role) {
  switch (role) {
  case PortRole::Pair:
    return {"Gate", "Up"};
  case PortRole::Row:
    return {"Row"};
  case PortRole::Group:
    return {"Group"};
  case PortRole::GroupColumn:
    return {"GroupColumn"};
  case PortRole::Each:
    break;
  }
  return {"Each"};
}

namespace {
class SourceWriter {
public:
  SourceWriter(const KernelSpec &spec, const std::string &region)
      : spec(spec), region(region) {}

  std::string write() {
    text = "// " + spec.str() + "\n#include \"Region.cuh\"\n\n" +
           "using namespace moefuse::device;\n\nstruct Spec {\n";
    constant("kGroups", spec.groups);
    switch (spec.kind) {
    case KernelKind::Groups:
      writeGroups();
      break;
    case KernelKind::Activation:
      writeStandalone("Activation");
      break;
    case KernelKind::GroupSum:
      writeStandalone("GroupSum");
      break;
    case KernelKind::Linear:
      writeLinear();
      break;
    case KernelKind::Wgrad:
      writeWgrad();
      break;
    }
    return text;
  }

private:
  void member(const std::string &declaration, const std::string &value) {
    text += "  static constexpr " + declaration + " = " + value + ";\n";
  }
  void constant(const std::string &name, int64_t value) {
    member("int " + name, to_string(value));
  }
  void flag(const std::string &name, bool value) {
    member("bool " + name, spell(value));
  }

  void endSpec(const std::string &header) {
    text += "};\n\n#include \"" + header + ".cuh\"\n";
  }

  void function(Phase phase, const std::string &bounds,
                const std::string &paramsType, const std::string &call) {
    if (std::optional<std::string> name = getFunctionName(spec, phase))
      text += "\nextern \"C\" __global__ __launch_bounds__(" + bounds +
              ") void\n" + *name + "(const __grid_constant__ " + paramsType +
              " params) {\n  " + call + "(params);\n}\n";
  }

  void writeGroups() {
    member("Type kType", spell(spec.type));
    flag("kSourceHasEnds", spec.sourceHasEnds);
    endSpec("Groups");
    function(Phase::Main, "kBlockThreads", "GroupsParams",
             "computeGroups<Spec>");
  }

  void writeRegion() {
    constant("kWidth", spec.width);
    constant("kInterleave", spec.interleave);
    constant("kInputs", countSlots(spec.inputs));
    constant("kResults", countSlots(spec.results));
    std::string slots;
    for (const std::vector<Port> *ports : {&spec.inputs, &spec.results})
      for (const Port &port : *ports)
        for (const char *role : getSlotRoles(port.role))
          slots += std::string("\n      {Role::") + role + ", " +
                   spell(port.type) + "},";
    member("Slot kSlots[]", "{" + slots + "}");
    text += spec.preciseMath ? "  using Math = PreciseMath;\n"
                             : "  using Math = FastMath;\n";
    text += "  static __forceinline__ void apply(const float *in, float *out) "
            "{\n" +
            region + "\n  }\n";
  }

  void writeStandalone(const std::string &name) {
    flag("kIsVectorizable", isVectorizable(spec));
    constant("kRowThreads", getRowThreads(spec));
    writeRegion();
    endSpec(name);
    // Left to aim for full occupancy, ptxas saves registers by issuing a
    // thread's loads one after the other.
    function(Phase::Main, "kBlockThreads, 2",
             "ActivationParams<Spec::kInputs + Spec::kResults>",
             "run" + name + "<Spec>");
  }

  void writeTiling(const TilePlan &plan) {
    member("Type kType", spell(spec.type));
    constant("kTileRows", spec.tiling.rows);
    constant("kTileColumns", plan.tileColumns);
    constant("kWideTiles", plan.wideTiles);
    constant("kColumnTiles", plan.columnTiles);
    flag("kPingPong", spec.tiling.pingPong);
    constant("kCluster", spec.tiling.cluster);
    constant("kPlaneCount", plan.planes);
    constant("kStages", plan.stages);
    constant("kStageBytes", plan.stageBytes);
    constant("kSharedBytes", plan.sharedBytes);
    flag("kTransposed", spec.transposed);
    flag("kIsPerExpert", spec.perExpert);
    constant("kTableSize",
             spec.perExpert
                 ? spec.groups * std::max<int64_t>(spec.products.size(), 1)
                 : 1);
  }

  void writeGemm(const std::string &name, const std::string &paramsType) {
    endSpec("Hopper/" + name);
    text +=
        "\nextern \"C\" __global__ __launch_bounds__(kGemmThreads, 1) void\n" +
        *getFunctionName(spec, Phase::Main) + "(const __grid_constant__ " +
        paramsType +
        " params,\n    const __grid_constant__ ExpertTable<Spec::kTableSize> "
        "experts) {\n  " +
        name + "<Spec>::run(params, experts);\n}\n";
    function(Phase::Reset, "1", "CounterParams", "resetTileCounter");
  }

  void writeWgrad() {
    writeTiling(TilePlan(spec, spec.tiling, kHopperSharedMemory));
    constant("kRows", spec.transposed ? spec.depth : spec.width);
    constant("kColumns", spec.transposed ? spec.width : spec.depth);

    member("Type kResultType", spell(spec.results.front().type));
    flag("kAccumulates", spec.accumulates);
    flag("kHasBias", spec.results.size() > 1);
    member("Type kBiasType", spell(spec.results.back().type));
    flag("kHasBiasScale", !spec.inputs.empty());
    member("Type kBiasScaleType",
           spell(spec.inputs.empty() ? DataType::F32 : spec.inputs[0].type));
    writeGemm("Wgrad", "WgradParams");
  }

  void writeLinear() {
    const TilePlan plan(spec, spec.tiling, kHopperSharedMemory);
    writeTiling(plan);
    constant("kDepth", spec.depth);

    std::string planes;
    for (int64_t i = 0; i < plan.planes; ++i) {
      const Product &product = spec.products[i % spec.products.size()];
      planes += "\n      {.hasBias = " + spell(product.hasBias) +
                ", .hasBiasScale = " + spell(product.biasScale.has_value()) +
                ", .biasScaleType = " +
                spell(product.biasScale.value_or(DataType::F32)) +
                ", .isKept = " + spell(product.isKept) + "},";
    }
    member("Plane kPlanes[]", "{" + planes + "}");
    writeRegion();
    const std::string params = "LinearShape<Spec>::Params";
    writeGemm("Linear", params);
    function(Phase::Finish, "kBlockThreads", params,
             "Linear<Spec>::finishRowSums");
  }

  const KernelSpec &spec;
  const std::string &region;
  std::string text;
};
} // namespace

std::string rt::generateSource(const KernelSpec &spec,
                               const std::string &region) {
  return SourceWriter(spec, region).write();
}

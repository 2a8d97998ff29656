//===- Hopper.cpp - Maps ops onto the Hopper kernels ----------------------===//

#include "moefuse/Target/Hopper.h"

#include "mlir/IR/TypeUtilities.h"
#include "moefuse/Analysis/BiasGradient.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moe;
using moefuse::DataType;
using moefuse::KernelKind;
using moefuse::Port;
using moefuse::PortRole;

template <typename... Values>
static llvm::Error decline(const char *format, Values &&...values) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Values>(values)...).str());
}

static DataType getDataType(Value tensor) {
  Type type = getElementTypeOrSelf(tensor);
  if (type.isInteger())
    return type.isInteger(32) ? DataType::I32 : DataType::I64;
  if (type.isF32())
    return DataType::F32;
  return type.isBF16() ? DataType::BF16 : DataType::F16;
}

static Port getPort(Value tensor, Role role) {
  DataType type = getDataType(tensor);
  switch (role) {
  case Role::Each:
    return {PortRole::Each, type};
  case Role::Pair:
    return {PortRole::Pair, type};
  case Role::Row:
    return {PortRole::Row, type};
  case Role::Group:
    bool hasColumns = cast<ShapedType>(tensor.getType()).getRank() == 2;
    return {hasColumns ? PortRole::GroupColumn : PortRole::Group, type};
  }
  llvm_unreachable("unknown role");
}

static KernelPlan startPlan(KernelKind kind, Value groups, TargetAttr target) {
  KernelPlan plan;
  plan.spec.kind = kind;
  plan.spec.arch = target.getArch().str();
  if (groups) {
    plan.spec.groups = cast<GroupsType>(groups.getType()).getCount();
    plan.reads.push_back(groups);
  }
  return plan;
}

/// Gives each input of `activation` a port. Those of `products` come first.
static llvm::Error addInputs(KernelPlan &plan, ActivationOp activation,
                             ArrayRef<GroupedLinearOp> products) {
  SmallVector<std::pair<Value, Role>> inputs, ports;
  for (auto [index, input] : llvm::enumerate(activation.getInputs()))
    inputs.emplace_back(input, activation.getInputRole(index));

  for (GroupedLinearOp linear : products) {
    auto *found = llvm::find_if(inputs, [&](auto input) {
      return input.first == linear.getResult() && coversGrid(input.second);
    });
    if (found == inputs.end())
      return decline("a linear's result is no each or pair input of the "
                     "activation");
    ports.push_back(*found);
  }
  // A repeated input shares a port, or it would be read back from memory.
  for (auto input : inputs) {
    plan.inputPorts.push_back(llvm::find(ports, input) - ports.begin());
    if (plan.inputPorts.back() == ports.size()) {
      ports.push_back(input);
      plan.reads.push_back(input.first);
    }
  }
  for (auto [tensor, role] : ports)
    plan.spec.inputs.push_back(getPort(tensor, role));
  return llvm::Error::success();
}

/// Adds the activation, with those of its results whose role `takes` accepts.
static llvm::Error addActivation(KernelPlan &plan, ActivationOp activation,
                                 ArrayRef<GroupedLinearOp> products,
                                 function_ref<bool(Role)> takes) {
  if (llvm::Error error = addInputs(plan, activation, products))
    return error;

  moefuse::KernelSpec &spec = plan.spec;
  plan.activation = activation;
  spec.width = activation.getWidth();
  // A sum is often f32 just to hold its range. Its terms need to be precise
  // only if no matrix that they come from has been rounded to 16 bits.
  bool hasExactInputs =
      llvm::all_of(llvm::enumerate(activation.getInputs()), [&](auto input) {
        return !coversGrid(activation.getInputRole(input.index())) ||
               getDataType(input.value()) == DataType::F32;
      });
  for (auto [index, result] : llvm::enumerate(activation.getResults())) {
    Role role = activation.getResultRole(index);
    bool isSum = !coversGrid(role);
    spec.preciseMath |=
        (!isSum || hasExactInputs) && getDataType(result) == DataType::F32;
    if (!takes(role))
      continue;
    spec.results.push_back(getPort(result, role));
    plan.results.push_back(index);
    plan.writes.push_back(result);
  }

  auto isPair = [](Port port) { return port.role == PortRole::Pair; };
  if (llvm::any_of(spec.inputs, isPair) || llvm::any_of(spec.results, isPair))
    spec.interleave = activation.getInterleave().value_or(0);
  return llvm::Error::success();
}

static llvm::Error checkLimits(const KernelPlan &plan, TargetAttr target) {
  if (std::optional<std::string> violation =
          moefuse::findLimitViolation(plan.spec, target.getSharedMemory()))
    return llvm::createStringError(*violation);
  return llvm::Error::success();
}

/// Whether `value`'s dead rows reach nothing: only ops by `groups` read it, and
/// they read it by rows.
static bool ignoresDeadRows(Value value, Value groups) {
  return llvm::all_of(value.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<YieldOp>(user))
      return ignoresDeadRows(
          user->getParentOp()->getResult(use.getOperandNumber()), groups);
    return getGroupsOfUse(use) == groups;
  });
}

/// Checks that one pass over the first linear's rows computes all of `ops`.
static llvm::Error checkSharedRows(const KernelOps &ops) {
  GroupedLinearOp first = ops.linears.front();
  for (GroupedLinearOp other : llvm::drop_begin(ops.linears)) {
    if (other.getGroups() != first.getGroups())
      return decline("the linears use different groups");
    if (other.getInput() != first.getInput())
      return decline("the linears read different inputs");
    if (other.getTransposed() != first.getTransposed())
      return decline("one weight is transposed and the other is not");
    if (isPerExpert(other.getWeight().getType()) !=
        isPerExpert(first.getWeight().getType()))
      return decline("one weight is #moe.per_expert and the other is not");
  }

  ActivationOp activation = ops.activation;
  if (!activation || activation.getGroups() == first.getGroups())
    return llvm::Error::success();
  if (activation.getGroups())
    return decline("the linear and the activation use different groups");
  // The kernel writes zeros where this activation would compute f(0).
  for (OpResult result : activation.getResults())
    if (!ignoresDeadRows(result, first.getGroups()))
      return decline("the activation has no groups, and the rows of its result "
                     "{0} past the last group are used",
                     result.getResultNumber());
  return llvm::Error::success();
}

static void addProduct(KernelPlan &plan, GroupedLinearOp linear,
                       ActivationOp activation) {
  moefuse::Product &product = plan.spec.products.emplace_back();
  plan.reads.push_back(linear.getWeight());
  if (Value bias = linear.getBias()) {
    product.hasBias = true;
    plan.reads.push_back(bias);
  }
  if (Value scale = linear.getBiasScale()) {
    product.biasScale = getDataType(scale);
    plan.reads.push_back(scale);
  }
  product.isKept =
      !activation || llvm::any_of(linear->getUsers(), [&](Operation *user) {
        return user != activation;
      });
  if (product.isKept)
    plan.writes.push_back(linear.getResult());
}

static llvm::Error checkGemmFeatures(TargetAttr target) {
  for (StringRef feature : {"tma", "wgmma"})
    if (!target.hasFeature(feature))
      return decline("the target lacks the feature '{0}'", feature);
  return llvm::Error::success();
}

static llvm::Expected<KernelPlan> planLinear(const KernelOps &ops,
                                             TargetAttr target) {
  if (llvm::Error error = checkGemmFeatures(target))
    return error;
  if (llvm::Error error = checkSharedRows(ops))
    return error;

  GroupedLinearOp first = ops.linears.front();
  KernelPlan plan = startPlan(KernelKind::Linear, first.getGroups(), target);
  plan.spec.type = getDataType(first.getInput());
  plan.spec.depth = first.getInFeatures();
  plan.spec.transposed = first.getTransposed();
  plan.spec.perExpert = isPerExpert(first.getWeight().getType());
  plan.reads.push_back(first.getInput());
  for (GroupedLinearOp linear : ops.linears)
    addProduct(plan, linear, ops.activation);

  if (!ops.activation) {
    plan.spec.width = first.getOutFeatures();
    plan.spec.inputs.push_back({PortRole::Each, plan.spec.type});
  } else if (llvm::Error error =
                 addActivation(plan, ops.activation, ops.linears,
                               [](Role) { return true; })) {
    return error;
  }

  for (GroupedLinearOp linear : ops.linears)
    if (llvm::is_contained(plan.reads, linear.getResult()))
      return decline("a linear's result is also read as a bias or by group, "
                     "which needs all of it first");
  if (llvm::Error error = checkLimits(plan, target))
    return error;
  return plan;
}

/// The kernel sums the columns of the gradient itself, and runs no region.
static llvm::Error addBiasGradient(KernelPlan &plan, GroupedWgradOp wgrad,
                                   ActivationOp activation) {
  std::optional<BiasGradient> bias = matchBiasGradient(activation);
  if (!bias || bias->gradient != wgrad.getGradient())
    return decline("the activation is no bias gradient of the wgrad's "
                   "'gradient'");
  if (activation.getGroups() != wgrad.getGroups())
    return decline("the wgrad and the activation use different groups");
  if (bias->scale) {
    plan.spec.inputs.push_back(getPort(bias->scale, Role::Row));
    plan.reads.push_back(bias->scale);
  }
  plan.spec.results.push_back(getPort(activation.getResult(0), Role::Group));
  plan.writes.push_back(activation.getResult(0));
  return llvm::Error::success();
}

static llvm::Expected<KernelPlan> planWgrad(const KernelOps &ops,
                                            TargetAttr target) {
  if (llvm::Error error = checkGemmFeatures(target))
    return error;

  GroupedWgradOp wgrad = ops.wgrad;
  KernelPlan plan = startPlan(KernelKind::Wgrad, wgrad.getGroups(), target);
  plan.spec.type = getDataType(wgrad.getInput());
  plan.spec.width = wgrad.getOutFeatures();
  plan.spec.depth = wgrad.getInFeatures();
  plan.spec.transposed = wgrad.getTransposed();
  plan.spec.perExpert = isPerExpert(wgrad.getType());
  plan.reads.append({wgrad.getGradient(), wgrad.getInput()});
  plan.spec.results.push_back(getPort(wgrad, Role::Each));
  plan.writes.push_back(wgrad);
  if (ops.activation)
    if (llvm::Error error = addBiasGradient(plan, wgrad, ops.activation))
      return error;
  if (Value addend = wgrad.getAddend()) {
    plan.spec.accumulates = true;
    plan.reads.push_back(addend);
  }
  if (llvm::Error error = checkLimits(plan, target))
    return error;
  return plan;
}

llvm::Expected<SmallVector<KernelPlan, 1>>
moe::planHopperKernels(const KernelOps &ops, TargetAttr target) {
  SmallVector<KernelPlan, 1> plans;
  if (ops.wgrad || !ops.linears.empty()) {
    llvm::Expected<KernelPlan> plan =
        ops.wgrad ? planWgrad(ops, target) : planLinear(ops, target);
    if (!plan)
      return plan.takeError();
    plans.push_back(std::move(*plan));
    return plans;
  }

  // Sums over a group's rows walk the grid in another order than the rest.
  ActivationOp activation = ops.activation;
  for (KernelKind kind : {KernelKind::Activation, KernelKind::GroupSum}) {
    KernelPlan plan = startPlan(kind, activation.getGroups(), target);
    auto takes = [&](Role role) {
      return (role == Role::Group) == (kind == KernelKind::GroupSum);
    };
    if (llvm::Error error = addActivation(plan, activation, {}, takes))
      return error;
    if (plan.writes.empty())
      continue;
    if (llvm::Error error = checkLimits(plan, target))
      return error;
    plans.push_back(std::move(plan));
  }
  return plans;
}

llvm::Expected<KernelPlan> moe::planHopperGroups(GroupsOp op,
                                                 TargetAttr target) {
  KernelPlan plan = startPlan(KernelKind::Groups, /*groups=*/{}, target);
  plan.spec.groups = op.getType().getCount();
  plan.spec.type = getDataType(op.getSource());
  plan.spec.sourceHasEnds = op.getEncoding() == GroupsEncoding::Ends;
  plan.reads.push_back(op.getSource());
  plan.writes.push_back(op.getResult());
  if (llvm::Error error = checkLimits(plan, target))
    return error;
  return plan;
}

llvm::Expected<KernelPlan> moe::planHopperCopy(Value matrix,
                                               TargetAttr target) {
  KernelPlan plan = startPlan(KernelKind::Activation, /*groups=*/{}, target);
  plan.spec.width = cast<ShapedType>(matrix.getType()).getDimSize(1);
  plan.spec.inputs = plan.spec.results = {getPort(matrix, Role::Each)};
  plan.reads = plan.writes = {matrix};
  if (llvm::Error error = checkLimits(plan, target))
    return error;
  return plan;
}

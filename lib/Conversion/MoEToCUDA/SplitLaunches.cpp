//===- SplitLaunches.cpp - Turns moe ops into calls of kernels ------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Conversion/MoEToCUDA/Passes.h"
#include "moefuse/Dialect/Launch/Launch.h"
#include "moefuse/Target/Hopper.h"
#include "moefuse/Target/Target.h"

namespace mlir::moe {
#define GEN_PASS_DEF_SPLITLAUNCHESPASS
#include "moefuse/Conversion/MoEToCUDA/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;
using moefuse::KernelKind;

namespace {

struct Settings {
  TargetAttr target;
  bool preciseMath;
  std::optional<moefuse::Tiling> tiling;
};

/// Builds a function's calls beside its moe ops, which it erases only at the
/// end: plans and row counts speak of the original values.
class FunctionSplitter {
public:
  FunctionSplitter(func::FuncOp function, const RowCounts &rowCounts,
                   SymbolTable &symbols, const Settings &settings)
      : function(function), rowCounts(rowCounts), symbols(symbols),
        settings(settings), builder(function.getContext()) {}

  LogicalResult run();

private:
  LogicalResult split(Operation *op);
  LogicalResult splitFused(FusedOp fused);
  LogicalResult splitWindow(FusedOp fused);
  LogicalResult splitGroups(GroupsOp op);
  LogicalResult splitKernelOps(const KernelOps &ops);
  LogicalResult separateResults(func::ReturnOp returnOp);
  FailureOr<Value> copyResult(OpOperand &returned);

  LogicalResult chooseTiling(moefuse::KernelSpec &spec, Operation *op);
  launch::KernelOp createKernel(const KernelPlan &plan, Location loc);
  FailureOr<launch::CallOp> createCall(launch::KernelOp kernel,
                                       const KernelPlan &plan, Value withRows);
  FailureOr<Value> getRows(Value value);

  func::FuncOp function;
  const RowCounts &rowCounts;
  SymbolTable &symbols;
  const Settings &settings;
  OpBuilder builder;
  /// From the moe ops' results to the calls'.
  IRMapping lowered;
  /// One value for each row count, by its argument or its constant.
  DenseMap<std::pair<Value, int64_t>, Value> rowValues;
};

struct SplitLaunchesPass : moe::impl::SplitLaunchesPassBase<SplitLaunchesPass> {
  using Base::Base;
  FailureOr<Settings> readSettings();
  void runOnOperation() override;
};

} // namespace

static LogicalResult reportNoKernel(Operation *op, llvm::Error reason) {
  return emitError(op->getLoc()) << "no Hopper kernel can run " << op->getName()
                                 << ": " << toString(std::move(reason));
}

static std::string getKernelName(const moefuse::KernelSpec &spec) {
  bool hasEpilogue = spec.kind == KernelKind::Linear && !spec.results.empty();
  return moefuse::getName(spec.kind) + (hasEpilogue ? "_activation" : "");
}

/// Whether the next activation in the block is the first there to use `linear`.
static bool isProducer(GroupedLinearOp linear) {
  for (Operation *op = linear->getNextNode(); op; op = op->getNextNode()) {
    bool usesIt = llvm::is_contained(op->getOperands(), linear.getResult());
    if (usesIt || isa<ActivationOp>(op))
      return usesIt && isa<ActivationOp>(op);
  }
  return false;
}

/// The ops of `fused`, if they are a wgrad and an activation.
static std::optional<KernelOps> getWgradPair(FusedOp fused) {
  auto wgrads = fused.getOps<GroupedWgradOp>();
  auto activations = fused.getOps<ActivationOp>();
  if (wgrads.empty() || activations.empty() ||
      !llvm::hasNItems(fused.getBody()->without_terminator(), 2))
    return std::nullopt;
  return KernelOps{{}, *activations.begin(), *wgrads.begin()};
}

/// Clones the activation's region, with arguments and results in port order.
static void cloneRegion(const KernelPlan &plan, launch::KernelOp kernel) {
  ActivationOp activation = plan.activation;
  OpBuilder builder(kernel);
  Block *body = builder.createBlock(&kernel.getRegion());
  IRMapping mapping;
  for (auto [port, description] : llvm::enumerate(plan.spec.inputs)) {
    SmallVector<Value, 2> scalars(
        description.role == moefuse::PortRole::Pair ? 2 : 1);
    for (Value &scalar : scalars)
      scalar = body->addArgument(builder.getF32Type(), kernel.getLoc());
    for (auto [input, itsPort] : llvm::enumerate(plan.inputPorts))
      if (itsPort == port)
        mapping.map(activation.getInputArguments(input), scalars);
  }

  for (Operation &op : activation.getBody()->without_terminator())
    builder.clone(op, mapping);
  SmallVector<Value> yielded;
  for (unsigned result : plan.results)
    for (Value value : activation.getYieldedValues(result))
      yielded.push_back(mapping.lookup(value));
  launch::YieldOp::create(builder, kernel.getLoc(), yielded);
}

FailureOr<Value> FunctionSplitter::getRows(Value value) {
  std::optional<RowCount> count = rowCounts.lookup(value);
  if (!count)
    return emitError(value.getLoc(), "no argument determines the row count");
  if (count->constant > moefuse::kMaxRows)
    return emitError(value.getLoc()) << "expected at most " << moefuse::kMaxRows
                                     << " rows, but got " << *count->constant;

  Value &rows = rowValues[{count->constant ? Value() : count->argument,
                           count->constant.value_or(0)}];
  if (rows)
    return rows;
  auto atEntry = OpBuilder::atBlockBegin(&function.front());
  if (count->constant)
    rows = arith::ConstantIndexOp::create(atEntry, function.getLoc(),
                                          *count->constant);
  else
    rows = launch::RowsOp::create(atEntry, function.getLoc(),
                                  atEntry.getIndexType(), count->argument);
  return rows;
}

LogicalResult FunctionSplitter::chooseTiling(moefuse::KernelSpec &spec,
                                             Operation *op) {
  int64_t sharedMemory = settings.target.getSharedMemory();
  // A wgrad has only cooperative tilings.
  if (!settings.tiling ||
      (spec.kind == KernelKind::Wgrad && settings.tiling->pingPong)) {
    spec.tiling = moefuse::chooseTiling(spec, sharedMemory);
    return success();
  }
  spec.tiling = *settings.tiling;
  if (std::optional<std::string> violation =
          moefuse::findLimitViolation(spec, sharedMemory))
    return emitError(op->getLoc()) << "cannot force the tiling: " << *violation;
  return success();
}

launch::KernelOp FunctionSplitter::createKernel(const KernelPlan &plan,
                                                Location loc) {
  OpBuilder detached(function.getContext());
  auto kernel = launch::KernelOp::create(
      detached, loc, getKernelName(plan.spec), plan.spec.str(), ArrayAttr());
  symbols.insert(kernel, function->getIterator());
  return kernel;
}

/// The kernel runs on the rows of `withRows`.
FailureOr<launch::CallOp> FunctionSplitter::createCall(launch::KernelOp kernel,
                                                       const KernelPlan &plan,
                                                       Value withRows) {
  FailureOr<Value> rows = getRows(withRows);
  if (failed(rows))
    return failure();
  auto inputs = llvm::map_to_vector(
      plan.reads, [&](Value value) { return lowered.lookupOrDefault(value); });
  return launch::CallOp::create(builder, kernel.getLoc(),
                                ValueRange(plan.writes).getTypes(),
                                kernel.getSymName(), *rows, inputs);
}

LogicalResult FunctionSplitter::splitGroups(GroupsOp op) {
  llvm::Expected<KernelPlan> plan = planHopperGroups(op, settings.target);
  if (!plan)
    return reportNoKernel(op, plan.takeError());
  FailureOr<launch::CallOp> call =
      createCall(createKernel(*plan, op.getLoc()), *plan, op);
  if (failed(call))
    return failure();
  lowered.map(plan->writes, call->getResults());
  return success();
}

LogicalResult FunctionSplitter::splitKernelOps(const KernelOps &ops) {
  ActivationOp activation = ops.activation;
  GroupedWgradOp wgrad = ops.wgrad;
  Operation *anchor;
  Value withRows;
  if (wgrad) {
    anchor = wgrad;
    withRows = wgrad.getGradient();
  } else if (activation) {
    anchor = activation;
    withRows = activation.getGridInput().get();
  } else {
    anchor = ops.linears.front();
    withRows = anchor->getResult(0);
  }
  auto plans = planHopperKernels(ops, settings.target);
  if (!plans)
    return reportNoKernel(anchor, plans.takeError());

  for (KernelPlan &plan : *plans) {
    plan.spec.preciseMath |= plan.activation && settings.preciseMath;
    if (plan.spec.isGemm() && failed(chooseTiling(plan.spec, anchor)))
      return failure();
    launch::KernelOp kernel = createKernel(plan, anchor->getLoc());
    if (plan.activation)
      cloneRegion(plan, kernel);
    FailureOr<launch::CallOp> call = createCall(kernel, plan, withRows);
    if (failed(call))
      return failure();
    lowered.map(plan.writes, call->getResults());
  }
  return success();
}

LogicalResult FunctionSplitter::splitWindow(FusedOp fused) {
  // Linears wait for the activation that they feed. Canonicalization may have
  // dropped such an input since fusion, so position alone does not tell.
  KernelOps pending;
  for (Operation &op : fused.getBody()->without_terminator()) {
    auto linear = dyn_cast<GroupedLinearOp>(op);
    if (linear && isProducer(linear)) {
      pending.linears.push_back(linear);
      continue;
    }
    pending.activation = dyn_cast<ActivationOp>(op);
    if (failed(pending.activation ? splitKernelOps(std::exchange(pending, {}))
                                  : split(&op)))
      return failure();
  }
  return success();
}

LogicalResult FunctionSplitter::splitFused(FusedOp fused) {
  if (fused.getBackend() != "hopper")
    return emitError(fused.getLoc())
           << "expected a window fused for backend 'hopper', but got '"
           << fused.getBackend() << "'; moe-inline-fused undoes fusion";

  std::optional<KernelOps> pair = getWgradPair(fused);
  if (failed(pair ? splitKernelOps(*pair) : splitWindow(fused)))
    return failure();
  for (auto [result, yielded] : llvm::zip_equal(
           fused.getResults(), fused.getBody()->getTerminator()->getOperands()))
    lowered.map(result, lowered.lookupOrDefault(yielded));
  return success();
}

LogicalResult FunctionSplitter::split(Operation *op) {
  if (auto groups = dyn_cast<GroupsOp>(op))
    return splitGroups(groups);
  if (auto linear = dyn_cast<GroupedLinearOp>(op))
    return splitKernelOps({{linear}, {}});
  if (auto wgrad = dyn_cast<GroupedWgradOp>(op))
    return splitKernelOps({{}, {}, wgrad});
  if (auto activation = dyn_cast<ActivationOp>(op))
    return splitKernelOps({{}, activation});
  return splitFused(cast<FusedOp>(op));
}

FailureOr<Value> FunctionSplitter::copyResult(OpOperand &returned) {
  Location loc = returned.getOwner()->getLoc();
  Value value = lowered.lookupOrDefault(returned.get());
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || type.getRank() != 2 || !type.getElementType().isFloat()) {
    // No kernel copies these, but a call can run again.
    if (auto result = dyn_cast<OpResult>(value))
      return builder.clone(*result.getOwner())
          ->getResult(result.getResultNumber());
    return emitError(loc) << "result " << returned.getOperandNumber()
                          << " is an argument, and the GPU can copy only a "
                             "float matrix, but got "
                          << value.getType();
  }

  llvm::Expected<KernelPlan> plan = planHopperCopy(value, settings.target);
  if (!plan)
    return reportNoKernel(returned.getOwner(), plan.takeError());
  launch::KernelOp kernel = createKernel(*plan, loc);
  OpBuilder inKernel(kernel);
  Block *body =
      inKernel.createBlock(&kernel.getRegion(), {}, inKernel.getF32Type(), loc);
  launch::YieldOp::create(inKernel, loc, body->getArguments());
  FailureOr<launch::CallOp> call = createCall(kernel, *plan, returned.get());
  if (failed(call))
    return failure();
  return call->getResult(0);
}

LogicalResult FunctionSplitter::separateResults(func::ReturnOp returnOp) {
  DenseSet<Value> taken;
  for (OpOperand &returned : returnOp->getOpOperands()) {
    FailureOr<Value> value = lowered.lookupOrDefault(returned.get());
    if (isa<BlockArgument>(*value) || !taken.insert(*value).second)
      value = copyResult(returned);
    if (failed(value))
      return failure();
    returned.set(*value);
  }
  return success();
}

LogicalResult FunctionSplitter::run() {
  Block &body = function.front();
  auto originals =
      llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  builder.setInsertionPoint(body.getTerminator());
  for (Operation *op : originals)
    if (failed(split(op)))
      return failure();
  if (failed(separateResults(cast<func::ReturnOp>(body.getTerminator()))))
    return failure();
  for (Operation *op : llvm::reverse(originals))
    op->erase();
  return success();
}

FailureOr<Settings> SplitLaunchesPass::readSettings() {
  Location loc = getOperation().getLoc();
  FailureOr<TargetAttr> resolved = resolveTarget(getOperation(), target);
  if (failed(resolved) || failed(selectBackend(loc, "hopper", *resolved)))
    return failure();

  Settings settings{*resolved, preciseMath, moefuse::Tiling::parse(tiling)};
  if (!tiling.empty() && !settings.tiling)
    return emitError(loc) << "expected a tiling such as "
                          << moefuse::getTilings().front().str()
                          << ", but got '" << tiling.getValue() << "'";
  return settings;
}

void SplitLaunchesPass::runOnOperation() {
  FailureOr<Settings> settings = readSettings();
  if (failed(settings))
    return signalPassFailure();

  FailureOr<SmallVector<func::FuncOp>> entries = keepEntries(getOperation());
  if (failed(entries))
    return signalPassFailure();

  SymbolTable symbols(getOperation());
  for (func::FuncOp function : *entries) {
    FailureOr<RowCounts> rowCounts = checkEntry(function);
    if (failed(rowCounts) ||
        failed(
            FunctionSplitter(function, *rowCounts, symbols, *settings).run()))
      return signalPassFailure();
  }
}

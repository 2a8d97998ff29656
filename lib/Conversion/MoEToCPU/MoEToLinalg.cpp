//===- MoEToLinalg.cpp - Lowers moe ops to linalg on tensors --------------===//

#include "Lowerings.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Conversion/MoEToCPU/Passes.h"
#include "moefuse/Runtime/ABI.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::moe {
#define GEN_PASS_DEF_MOETOLINALGPASS
#include "moefuse/Conversion/MoEToCPU/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

/// Under llvm.bareptr, a memref of rank 0 is passed as a C pointer.
static func::FuncOp getOrDeclareHostGroups(ModuleOp module) {
  StringRef name = "moefuse_rt_host_groups";
  if (auto function = module.lookupSymbol<func::FuncOp>(name))
    return function;
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  Type i32 = builder.getI32Type(), i64 = builder.getI64Type();
  FunctionType type = builder.getFunctionType(
      {MemRefType::get({}, i64), i64, i32, i64, MemRefType::get({}, i32)}, i32);
  auto function = func::FuncOp::create(builder, module.getLoc(), name, type);
  function.setPrivate();
  function->setAttr("llvm.bareptr", builder.getUnitAttr());
  return function;
}

namespace {

class FunctionLowering {
public:
  FunctionLowering(func::FuncOp function, const RowCounts &counts)
      : function(function), counts(counts),
        builder(function.getLoc(), function.getContext()) {}

  void run();

private:
  Value constant(int64_t value, unsigned bits) {
    return arith::ConstantIntOp::create(builder, value, bits);
  }
  Value getAddress(Value buffer);
  Value computeSpans(Value groups, Value source, GroupsEncoding encoding);
  void lowerGroupsArgument(BlockArgument argument);
  void lowerPerExpertArgument(BlockArgument argument);
  void lower(Operation *op);
  void lowerPerExpertWgrad(GroupedWgradOp op);

  func::FuncOp function;
  const RowCounts &counts;
  TensorBuilder builder;
  /// The tensor that stands for each groups value.
  DenseMap<Value, Value> spans;
  /// The memref of matrices that stands for each #moe.per_expert argument.
  DenseMap<Value, Value> tables;
  /// The first failure so far.
  Value status;
};

} // namespace

Value FunctionLowering::getAddress(Value buffer) {
  auto type = MemRefType::get({}, getElementTypeOrSelf(buffer));
  return memref::ReinterpretCastOp::create(builder, type, buffer, /*offset=*/0,
                                           /*sizes=*/ArrayRef<int64_t>(),
                                           /*strides=*/ArrayRef<int64_t>());
}

/// Has the runtime check `source` and turn it into spans. On failure it leaves
/// every group empty, so the function can safely run on to its end.
Value FunctionLowering::computeSpans(Value groups, Value source,
                                     GroupsEncoding encoding) {
  RowCount rowCount = *counts.lookup(groups);
  Value rows = rowCount.constant
                   ? builder.index(*rowCount.constant)
                   : cast<Value>(builder.getRows(rowCount.argument));

  Type i64 = builder.getI64Type();
  int64_t count = cast<GroupsType>(groups.getType()).getCount();
  Value numbers = memref::AllocOp::create(builder, MemRefType::get(count, i64));
  Value widened =
      linalg::CopyOp::create(builder, source,
                             builder.empty(builder.getRows(source), i64))
          .getResult(0);
  bufferization::MaterializeInDestinationOp::create(
      builder, Type(), widened, numbers, /*restrict=*/true, /*writable=*/true);

  RankedTensorType type = getStorageType(groups.getType());
  Value table = memref::AllocOp::create(
      builder, MemRefType::get(type.getShape(), type.getElementType()));
  SmallVector<Value> arguments = {
      getAddress(numbers), constant(count, 64),
      constant(encoding == GroupsEncoding::Ends, 32),
      arith::IndexCastOp::create(builder, i64, rows), getAddress(table)};
  func::FuncOp callee =
      getOrDeclareHostGroups(function->getParentOfType<ModuleOp>());
  Value outcome = func::CallOp::create(builder, callee, arguments).getResult(0);

  Value wasOk = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, status,
                                      constant(MOEFUSE_RT_OK, 32));
  status = arith::SelectOp::create(builder, wasOk, outcome, status);
  return bufferization::ToTensorOp::create(builder, type, table,
                                           /*restrict=*/true);
}

/// Gives `argument` a twin of its storage type, to take its place later.
void FunctionLowering::lowerGroupsArgument(BlockArgument argument) {
  Value stored = argument.getOwner()->insertArgument(
      argument.getArgNumber(), getStorageType(argument.getType()),
      argument.getLoc());
  if (!counts.lookup(argument)) {
    spans[argument] = stored;
    return;
  }
  // These groups may have been made for more rows than this call has. Groups
  // lie back to back, so checking their lengths again keeps accesses in bounds.
  int64_t count = cast<GroupsType>(argument.getType()).getCount();
  Value lengths = builder.slice(
      stored, {{builder.getIndexAttr(0), builder.getIndexAttr(count)},
               {builder.getIndexAttr(1)}});
  Value checked = computeSpans(argument, lengths, GroupsEncoding::Sizes);
  spans[argument] = checked;
}

void FunctionLowering::lowerPerExpertArgument(BlockArgument argument) {
  tables[argument] = argument.getOwner()->insertArgument(
      argument.getArgNumber(),
      getCallerBufferType(cast<RankedTensorType>(argument.getType())),
      argument.getLoc());
}

/// No tensor can stand for such a result. The function takes a destination for
/// each time that it is returned, and returns that instead.
void FunctionLowering::lowerPerExpertWgrad(GroupedWgradOp op) {
  for (OpOperand &returned : llvm::make_early_inc_range(op->getUses())) {
    Value destination = function.front().addArgument(
        getCallerBufferType(op.getType()), op.getLoc());
    lowerWgradInto(builder, op, spans.lookup(op.getGroups()),
                   tables.lookup(op.getAddend()), destination);
    returned.set(destination);
  }
}

void FunctionLowering::lower(Operation *op) {
  builder.setInsertionPoint(op);
  builder.setLoc(op->getLoc());
  if (auto groups = dyn_cast<GroupsOp>(op)) {
    Value table =
        computeSpans(groups, groups.getSource(), groups.getEncoding());
    spans[groups] = table;
  } else if (auto linear = dyn_cast<GroupedLinearOp>(op)) {
    Value weight = linear.getWeight();
    linear.replaceAllUsesWith(lowerLinear(builder, linear,
                                          spans.lookup(linear.getGroups()),
                                          tables.lookup_or(weight, weight)));
  } else if (auto wgrad = dyn_cast<GroupedWgradOp>(op)) {
    if (isPerExpert(wgrad.getType()))
      return lowerPerExpertWgrad(wgrad);
    wgrad.replaceAllUsesWith(lowerWgrad(
        builder, wgrad, spans.lookup(wgrad.getGroups()), wgrad.getAddend()));
  } else if (auto activation = dyn_cast<ActivationOp>(op)) {
    op->replaceAllUsesWith(lowerActivation(
        builder, activation, spans.lookup(activation.getGroups())));
  }
}

void FunctionLowering::run() {
  Block &body = function.front();
  SmallVector<Operation *> ops(
      llvm::make_pointer_range(body.without_terminator()));
  builder.setInsertionPointToStart(&body);
  status = constant(MOEFUSE_RT_OK, 32);
  for (BlockArgument argument : llvm::to_vector(body.getArguments()))
    if (isa<GroupsType>(argument.getType()))
      lowerGroupsArgument(argument);
    else if (isPerExpert(argument.getType()))
      lowerPerExpertArgument(argument);
  for (Operation *op : ops)
    lower(op);

  Operation *terminator = body.getTerminator();
  SmallVector<Value> results;
  for (Value result : terminator->getOperands())
    results.push_back(spans.lookup_or(result, result));
  results.push_back(status);
  terminator->setOperands(results);

  for (Operation *op : llvm::reverse(ops))
    op->erase();
  body.eraseArguments([](BlockArgument argument) {
    return isa<GroupsType>(argument.getType()) ||
           isPerExpert(argument.getType());
  });
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.setType(builder.getFunctionType(body.getArgumentTypes(),
                                           terminator->getOperandTypes()));
}

namespace {

struct MoEToLinalg : moe::impl::MoEToLinalgPassBase<MoEToLinalg> {
  void runOnOperation() override {
    FailureOr<SmallVector<func::FuncOp>> entries = keepEntries(getOperation());
    if (failed(entries))
      return signalPassFailure();

    for (func::FuncOp function : *entries) {
      FailureOr<RowCounts> counts = checkEntry(function);
      if (failed(counts))
        return signalPassFailure();
      if (auto fused = function.getOps<FusedOp>(); !fused.empty()) {
        (*fused.begin())
            .emitOpError("must be inlined first: run moe-inline-fused");
        return signalPassFailure();
      }
      FunctionLowering(function, *counts).run();
    }
  }
};

} // namespace

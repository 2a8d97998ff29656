//===- LaunchToLLVM.cpp - Turns launches into calls of the runtime --------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Conversion/MoEToCUDA/Passes.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Dialect/Launch/Launch.h"
#include "moefuse/Runtime/ABI.h"

namespace mlir::moe {
#define GEN_PASS_DEF_LAUNCHTOLLVMPASS
#include "moefuse/Conversion/MoEToCUDA/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

constexpr int64_t kAlignment = MOEFUSE_RT_WORKSPACE_ALIGNMENT;
constexpr StringLiteral kLaunchFunction = "moefuse_rt_launch";

/// The dots keep the global apart from every C symbol.
static std::string getGlobalName(StringRef kernel) {
  return ("moefuse.kernel." + kernel).str();
}

static TensorDescriptor getDescriptor(Value tensors, Value argument) {
  return {tensors,
          static_cast<int32_t>(cast<BlockArgument>(argument).getArgNumber())};
}

namespace {

/// Builds the body of one C symbol from a function of launches.
class SymbolBuilder {
public:
  explicit SymbolBuilder(func::FuncOp function)
      : function(function), loc(function.getLoc()), builder(function),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  void buildWorkspaceSize();
  void buildEntry();

private:
  Value constant(int64_t value) {
    return LLVM::ConstantOp::create(builder, loc,
                                    builder.getI64IntegerAttr(value));
  }
  Value getSlotBytes(launch::SlotOp slot);
  Value layOutWorkspace(Value tensors,
                        function_ref<void(launch::SlotOp, Value)> atOffset);
  Value getFirstExtent(launch::ViewOp view);
  void describe(launch::ViewOp view, TensorDescriptor operand);
  void enqueue(launch::EnqueueOp op, Value tensors, Value operands,
               Value stream);

  func::FuncOp function;
  Location loc;
  OpBuilder builder;
  Type pointer;
  /// A row count is an i64, and a slot a pointer.
  IRMapping lowered;
};

struct LaunchToLLVMPass : moe::impl::LaunchToLLVMPassBase<LaunchToLLVMPass> {
  void runOnOperation() override;
};

} // namespace

Value SymbolBuilder::getSlotBytes(launch::SlotOp slot) {
  if (!slot.getRows())
    return constant(llvm::alignTo(slot.getFixed(), kAlignment));

  // The runtime refuses a launch on negative or too many rows, with a message.
  // Counting them as none keeps the other slots' offsets from overflowing.
  Value rows = lowered.lookup(slot.getRows());
  Value isValid = LLVM::ICmpOp::create(builder, loc, LLVM::ICmpPredicate::ule,
                                       rows, constant(moefuse::kMaxRows));
  rows = LLVM::SelectOp::create(builder, loc, isValid, rows, constant(0));
  Value bytes =
      LLVM::MulOp::create(builder, loc, rows, constant(slot.getPerRow()));
  bytes = LLVM::AddOp::create(builder, loc, bytes,
                              constant(slot.getFixed() + kAlignment - 1));
  return LLVM::AndOp::create(builder, loc, bytes, constant(-kAlignment));
}

/// Reads the row counts and returns the workspace's size. Both symbols are
/// built with this, so they agree.
Value SymbolBuilder::layOutWorkspace(
    Value tensors, function_ref<void(launch::SlotOp, Value)> atOffset) {
  Value end = constant(0);
  for (Operation &op : function.front()) {
    APInt number;
    if (auto rows = dyn_cast<launch::RowsOp>(op)) {
      Value count =
          getDescriptor(tensors, rows.getSource()).loadSize(builder, loc, 0);
      if (std::optional<uint64_t> offset = rows.getOffset())
        count = LLVM::SubOp::create(builder, loc, count, constant(*offset));
      lowered.map(rows.getResult(), count);
    } else if (matchPattern(&op, m_ConstantInt(&number))) {
      lowered.map(op.getResult(0), constant(number.getSExtValue()));
    } else if (auto product = dyn_cast<arith::MulIOp>(op)) {
      Value count =
          LLVM::MulOp::create(builder, loc, lowered.lookup(product.getLhs()),
                              lowered.lookup(product.getRhs()));
      lowered.map(product.getResult(), count);
    } else if (auto slot = dyn_cast<launch::SlotOp>(op)) {
      atOffset(slot, end);
      end = LLVM::AddOp::create(builder, loc, end, getSlotBytes(slot));
    }
  }
  return end;
}

void SymbolBuilder::buildWorkspaceSize() {
  Block *body = createWorkspaceSize(builder, loc, function.getName());
  LLVM::ReturnOp::create(
      builder, loc,
      layOutWorkspace(body->getArgument(0), [](launch::SlotOp, Value) {}));
}

Value SymbolBuilder::getFirstExtent(launch::ViewOp view) {
  Value rows = lowered.lookup(view.getRows());
  launch::ExtentAttr extent = view.getExtentAttr();
  if (!extent)
    return rows;
  Value sum =
      LLVM::AddOp::create(builder, loc, rows, constant(extent.getOffset()));
  return LLVM::SDivOp::create(builder, loc, sum, constant(extent.getDivisor()));
}

void SymbolBuilder::describe(launch::ViewOp view, TensorDescriptor operand) {
  SmallVector<Value> sizes, strides;
  ArrayRef<int64_t> shape = view.getType().getShape();
  for (auto [dim, size] : llvm::enumerate(shape)) {
    sizes.push_back(ShapedType::isDynamic(size) ? getFirstExtent(view)
                                                : constant(size));
    strides.push_back(
        constant(ShapedType::getNumElements(shape.drop_front(dim + 1))));
  }
  operand.store(builder, loc, lowered.lookup(view.getSlot()), sizes, strides);
}

void SymbolBuilder::enqueue(launch::EnqueueOp op, Value tensors, Value operands,
                            Value stream) {
  for (auto [index, buffer] : llvm::enumerate(op.getBuffers())) {
    TensorDescriptor operand(operands, static_cast<int32_t>(index));
    if (auto view = buffer.getDefiningOp<launch::ViewOp>())
      describe(view, operand);
    else
      operand.copyFrom(builder, loc, getDescriptor(tensors, buffer));
  }
  Value kernel = LLVM::AddressOfOp::create(builder, loc, pointer,
                                           getGlobalName(op.getKernel()));
  Value scratch = op.getScratch() ? lowered.lookup(op.getScratch())
                                  : LLVM::ZeroOp::create(builder, loc, pointer);
  auto call = LLVM::CallOp::create(
      builder, loc, builder.getI32Type(), kLaunchFunction,
      ValueRange{kernel, operands, lowered.lookup(op.getRows()), scratch,
                 stream});
  returnIfFailed(builder, loc, call.getResult());
}

void SymbolBuilder::buildEntry() {
  Block *body = createEntry(builder, loc, function.getName());
  Value tensors = body->getArgument(0), workspace = body->getArgument(1),
        stream = body->getArgument(2);
  Type tensorType = TensorDescriptor::getType(builder.getContext());

  // The runtime is done with the operands when it returns, so one array serves.
  int64_t mostOperands = 0;
  for (auto op : function.getOps<launch::EnqueueOp>())
    mostOperands = std::max<int64_t>(mostOperands, op.getBuffers().size());
  Value operands = LLVM::AllocaOp::create(builder, loc, pointer, tensorType,
                                          constant(mostOperands));

  layOutWorkspace(tensors, [&](launch::SlotOp slot, Value offset) {
    Value address = LLVM::GEPOp::create(builder, loc, pointer,
                                        builder.getI8Type(), workspace, offset);
    lowered.map(slot.getResult(), address);
  });

  for (auto op : function.getOps<launch::EnqueueOp>())
    enqueue(op, tensors, operands, stream);
  Value ok = LLVM::ConstantOp::create(builder, loc,
                                      builder.getI32IntegerAttr(MOEFUSE_RT_OK));
  LLVM::ReturnOp::create(builder, loc, ok);
}

static LogicalResult verifyPlanned(func::FuncOp function) {
  auto fail = [&](Operation *op) {
    return emitError(op->getLoc())
           << "expected the output of moe-plan-buffers, but got ";
  };
  if (!function.getBody().hasOneBlock() || function.getNumResults() != 0 ||
      !llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<MemRefType>))
    return fail(function) << "a function of type "
                          << function.getFunctionType();

  for (Operation &op : function.front().without_terminator()) {
    APInt number;
    bool isCount =
        (isa<arith::MulIOp>(op) || matchPattern(&op, m_ConstantInt(&number))) &&
        op.getResult(0).getType().isIndex();
    if (!isCount &&
        !isa<launch::RowsOp, launch::SlotOp, launch::ViewOp, launch::EnqueueOp>(
            op))
      return fail(&op) << op.getName();
  }
  return success();
}

/// Checks that the workspace's size fits an i64 for any valid row counts.
static LogicalResult verifyWorkspaceFits(func::FuncOp function) {
  uint64_t most = 0;
  for (auto slot : function.getOps<launch::SlotOp>())
    most = llvm::SaturatingMultiplyAdd<uint64_t>(
        slot.getPerRow(), moefuse::kMaxRows,
        llvm::SaturatingAdd<uint64_t>(most, slot.getFixed() + kAlignment));
  if (!llvm::isUInt<63>(most))
    return emitError(function.getLoc())
           << "the workspace of @" << function.getName()
           << " could exceed 2^63 bytes";
  return success();
}

/// Replaces a kernel with a moefuse_rt_kernel.
static void lowerKernel(launch::KernelOp kernel) {
  OpBuilder builder(kernel);
  Location loc = kernel.getLoc();
  std::string name = getGlobalName(kernel.getSymName());
  auto createString = [&](StringRef suffix, std::string text) {
    text.push_back('\0');
    return LLVM::GlobalOp::create(
        builder, loc,
        LLVM::LLVMArrayType::get(builder.getI8Type(), text.size()),
        /*isConstant=*/true, LLVM::Linkage::Private, name + suffix.str(),
        builder.getStringAttr(text));
  };
  LLVM::GlobalOp spec = createString(".spec", kernel.getSpec().str());
  LLVM::GlobalOp region = createString(".region", kernel.getSourceText());

  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  Type type = LLVM::LLVMStructType::getLiteral(
      builder.getContext(), {builder.getI32Type(), pointer, pointer, pointer});
  auto global =
      LLVM::GlobalOp::create(builder, loc, type, /*isConstant=*/false,
                             LLVM::Linkage::Internal, name, Attribute());
  builder.createBlock(&global.getInitializerRegion());
  Value record = LLVM::ZeroOp::create(builder, loc, type);
  Value fields[] = {
      LLVM::ConstantOp::create(
          builder, loc, builder.getI32IntegerAttr(MOEFUSE_RT_ABI_VERSION)),
      LLVM::AddressOfOp::create(builder, loc, spec),
      LLVM::AddressOfOp::create(builder, loc, region)};
  for (auto [index, field] : llvm::enumerate(fields))
    record = LLVM::InsertValueOp::create(builder, loc, record, field,
                                         static_cast<int64_t>(index));
  LLVM::ReturnOp::create(builder, loc, record);
  kernel.erase();
}

static void declareLaunch(ModuleOp module) {
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  LLVM::LLVMFuncOp::create(
      builder, module.getLoc(), kLaunchFunction,
      LLVM::LLVMFunctionType::get(
          builder.getI32Type(),
          {pointer, pointer, builder.getI64Type(), pointer, pointer}));
}

void LaunchToLLVMPass::runOnOperation() {
  ModuleOp module = getOperation();
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    if (failed(verifyPlanned(function)) ||
        failed(verifyWorkspaceFits(function)))
      return signalPassFailure();
    SymbolBuilder(function).buildWorkspaceSize();
    SymbolBuilder(function).buildEntry();
    function.erase();
  }

  auto kernels = llvm::to_vector(module.getOps<launch::KernelOp>());
  for (launch::KernelOp kernel : kernels) {
    if (!kernel.getRegion().empty()) {
      emitError(kernel.getLoc())
          << "expected the output of moe-emit-kernels, but @"
          << kernel.getSymName() << " has a region";
      return signalPassFailure();
    }
    lowerKernel(kernel);
  }
  if (!kernels.empty())
    declareLaunch(module);
  // So that tools without the moe dialect can read the result.
  module->removeAttr(TargetAttr::moduleAttrName);
}

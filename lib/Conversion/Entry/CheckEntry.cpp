//===- CheckEntry.cpp - Which functions can be compiled -------------------===//

#include "moefuse/Analysis/Limits.h"
#include "moefuse/Analysis/Names.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Dialect/IR/Floats.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Runtime/ABI.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Whether `symbol` or its workspace symbol could be another function's,
/// or one of the library's own.
static bool isReserved(StringRef symbol) {
  StringRef name = symbol.split('_').second;
  static constexpr StringLiteral families[] = {"moefuse", "private", "program",
                                               "rt"};
  static constexpr StringLiteral functions[] = {"add_library_directory",
                                                "compile", "find_target",
                                                "last_error", "version"};
  return name.ends_with("_workspace_size") ||
         llvm::is_contained(families, name.split('_').first) ||
         llvm::is_contained(functions, name);
}

static LogicalResult checkName(func::FuncOp function) {
  StringRef name = function.getName();
  std::string symbol = getCSymbol(name);
  if (name.empty() || !llvm::all_of(symbol, [](char c) {
        return llvm::isAlnum(c) || c == '_';
      }))
    return emitError(function.getLoc(),
                     "a public function becomes a C symbol, so its name must "
                     "be letters, digits, underscores and non-ASCII "
                     "characters, but got '")
           << name << "'";
  if (isReserved(symbol))
    return emitError(function.getLoc(), "cannot name a public function '")
           << name << "': the C symbol " << symbol << " is reserved";
  return success();
}

/// What `type` would have to be to cross the C interface, if it cannot.
static std::optional<std::string> findUnmetRequirement(Type type) {
  if (isa<GroupsType, RoutingType, QuantizedType>(type))
    return std::nullopt;
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || (tensor.getEncoding() && !isPerExpert(tensor)))
    return "a ranked tensor with no encoding but #moe.per_expert, a "
           "!moe.quantized, a !moe.groups or a !moe.routing";
  if (isPerExpert(tensor) &&
      (tensor.getRank() != 3 || !tensor.hasStaticShape() ||
       tensor.getNumElements() == 0))
    return "of rank 3 with positive, static extents, since it is "
           "#moe.per_expert";
  if (tensor.getRank() < 1 || tensor.getRank() > MOEFUSE_RT_MAX_RANK)
    return "a tensor of rank 1 to " + std::to_string(MOEFUSE_RT_MAX_RANK);
  Type element = tensor.getElementType();
  if (!isMoEFloat(element) && !element.isSignlessInteger(32) &&
      !element.isSignlessInteger(64))
    return "a tensor of bf16, f16, f32, i32 or i64";
  if (ShapedType::isDynamicShape(tensor.getShape().drop_front()))
    return "static in every extent but the first";
  return std::nullopt;
}

static LogicalResult checkTypes(func::FuncOp function, StringRef kind,
                                ArrayRef<Type> types) {
  for (auto [index, type] : llvm::enumerate(types))
    if (std::optional<std::string> wanted = findUnmetRequirement(type))
      return emitError(function.getLoc(), "expected ")
             << kind << " #" << index << " of @" << function.getName()
             << " to be " << *wanted << ", but got " << type;
  return success();
}

static LogicalResult checkBody(func::FuncOp function) {
  if (function->hasAttr(MoEDialect::recipeAttrName))
    return emitError(function.getLoc(), "expected the recipe of @")
           << function.getName()
           << " to have been applied; run moe-apply-recipe first";
  Region &body = function.getFunctionBody();
  if (!body.hasOneBlock())
    return emitError(function.getLoc(), "expected @")
           << function.getName() << " to have one block, but got "
           << body.getBlocks().size();
  for (Operation &op : body.front())
    if (!isa<GroupsOp, RouteOp, GatherOp, CombineOp, GroupedLinearOp,
             GroupedWgradOp, ActivationOp, QuantizeOp, DequantizeOp, RelayoutOp,
             FusedOp>(op) &&
        !op.hasTrait<OpTrait::ReturnLike>())
      return op.emitOpError("cannot be compiled: expected only moe ops in @")
             << function.getName() << " once its calls are inlined";
  for (OpOperand &result : body.front().back().getOpOperands())
    if (isPerExpert(result.get().getType()) && isa<BlockArgument>(result.get()))
      return emitError(result.getOwner()->getLoc(), "expected result #")
             << result.getOperandNumber() << " of @" << function.getName()
             << " to come from a moe.grouped_wgrad, since it is "
                "#moe.per_expert, but got an argument";
  return success();
}

static LogicalResult checkMaskedRows(Value value, const RowCounts &counts) {
  auto type = dyn_cast<GroupsType>(value.getType());
  std::optional<RowCount> rows = counts.lookup(value);
  if (!type || !type.isMasked() || !rows ||
      rows->constant.value_or(0) % type.getCount() == 0)
    return success();
  return emitError(value.getLoc(),
                   "expected the row count to be a multiple of the ")
         << type.getCount() << " masked groups, but got " << *rows->constant;
}

FailureOr<RowCounts> moe::checkEntry(func::FuncOp function) {
  if (failed(checkName(function)) ||
      failed(checkTypes(function, "argument", function.getArgumentTypes())) ||
      failed(checkTypes(function, "result", function.getResultTypes())) ||
      failed(checkBody(function)))
    return failure();
  FailureOr<RowCounts> counts = RowCounts::compute(function);
  if (failed(counts) || failed(checkSizeLimits(function)))
    return failure();

  // Every other op takes its rows from a tensor, and so from an argument.
  for (GroupsOp groups : function.getFunctionBody().getOps<GroupsOp>()) {
    if (!counts->lookup(groups))
      return groups.emitOpError("divides rows whose count no argument of @")
             << function.getName()
             << " determines; use the groups with a tensor";
    if (failed(checkMaskedRows(groups, *counts)))
      return failure();
  }
  for (BlockArgument argument : function.getArguments())
    if (failed(checkMaskedRows(argument, *counts)))
      return failure();
  return counts;
}

FailureOr<SmallVector<func::FuncOp>> moe::keepEntries(ModuleOp module) {
  SmallVector<func::FuncOp> entries;
  for (Operation &op : llvm::make_early_inc_range(module)) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return op.emitOpError(
          "cannot be compiled: expected only func.func in the module. If "
          "that is already lowered, give its source instead");
    if (function.isPublic())
      entries.push_back(function);
    else
      function.erase();
  }
  llvm::StringMap<StringRef> owners;
  for (func::FuncOp entry : entries) {
    auto [owner, isNew] =
        owners.try_emplace(getCSymbol(entry.getName()), entry.getName());
    if (!isNew)
      return emitError(entry.getLoc(), "cannot name a public function '")
             << entry.getName() << "': the C symbol " << owner->first()
             << " is that of '" << owner->second << "'";
  }
  return entries;
}

//===- MoEDialect.cpp - The moe dialect, its types and attributes ---------===//

#include "Bytecode.h"
#include "moefuse/Dialect/IR/MoE.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

#include "moefuse/Dialect/IR/MoEDialect.cpp.inc"
#include "moefuse/Dialect/IR/MoEEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "moefuse/Dialect/IR/MoEAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "moefuse/Dialect/IR/MoETypes.cpp.inc"

namespace {

struct MoEInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }

  void handleTerminator(Operation *yield, ValueRange results) const final {
    for (auto [result, value] : llvm::zip_equal(results, yield->getOperands()))
      result.replaceAllUsesWith(value);
  }
};

} // namespace

void MoEDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "moefuse/Dialect/IR/MoEOps.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "moefuse/Dialect/IR/MoEAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "moefuse/Dialect/IR/MoETypes.cpp.inc"
      >();
  addInterfaces<MoEBytecodeInterface, MoEInlinerInterface>();
}

static LogicalResult verifyRecipeAttribute(Operation *op, Attribute value) {
  if (!isa<FunctionOpInterface>(op))
    return op->emitOpError("has ")
           << MoEDialect::recipeAttrName << ", which belongs on a function";
  if (!isa<RecipeAttr>(value))
    return op->emitOpError("expects ")
           << MoEDialect::recipeAttrName << " to be a #moe.recipe, but got "
           << value;
  return success();
}

LogicalResult MoEDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  if (attribute.getName() == recipeAttrName)
    return verifyRecipeAttribute(op, attribute.getValue());
  if (attribute.getName() != TargetAttr::moduleAttrName)
    return op->emitOpError("has ")
           << attribute.getName().getValue() << ", but the dialect has only "
           << recipeAttrName << " for a function and "
           << TargetAttr::moduleAttrName << " for a module";
  if (!isa<ModuleOp>(op))
    return op->emitOpError("has ")
           << TargetAttr::moduleAttrName << ", which belongs on a module";
  if (!isa<TargetAttr>(attribute.getValue()))
    return op->emitOpError("expects ")
           << TargetAttr::moduleAttrName << " to be a #moe.target, but got "
           << attribute.getValue();
  return success();
}

LogicalResult GroupsType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t count, bool /*masked*/) {
  if (count < 1)
    return emitError() << "expected at least 1 group, but got " << count;
  if (!llvm::isInt<32>(count))
    return emitError() << "expected fewer than 2^31 groups, but got " << count;
  return success();
}

Type GroupsType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  int64_t count = 0;
  if (parser.parseLess() || parser.parseInteger(count))
    return {};
  bool masked = succeeded(parser.parseOptionalComma());
  if ((masked && parser.parseKeyword("masked")) || parser.parseGreater())
    return {};
  return parser.getChecked<GroupsType>(loc, parser.getContext(), count, masked);
}

void GroupsType::print(AsmPrinter &printer) const {
  printer << '<' << getCount() << (isMasked() ? ", masked>" : ">");
}

LogicalResult RoutingType::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t topK) {
  if (topK < 1 || topK > (1 << 30))
    return emitError()
           << "expected from 1 to 2^30 slots for each token, but got " << topK;
  return success();
}

bool moe::isPerExpert(Type type) {
  if (auto quantized = dyn_cast<QuantizedType>(type))
    return quantized.isPerExpert();
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && isa_and_present<PerExpertAttr>(tensor.getEncoding());
}

LogicalResult TargetAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringRef arch, int64_t sharedMemory,
                                 ArrayAttr features) {
  if (arch.empty())
    return emitError() << "expected arch to name a device, but it is empty";
  if (sharedMemory < 0)
    return emitError() << "expected shared_memory to be at least 0, but got "
                       << sharedMemory;
  if (features && !llvm::all_of(features, llvm::IsaPred<StringAttr>))
    return emitError() << "expected features to be strings, but got "
                       << features;
  return success();
}

bool TargetAttr::hasFeature(StringRef feature) const {
  return getFeatures() &&
         llvm::is_contained(getFeatures().getAsValueRange<StringAttr>(),
                            feature);
}

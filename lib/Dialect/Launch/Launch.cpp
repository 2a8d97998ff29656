//===- Launch.cpp - Kernel launches and their buffers ---------------------===//

#include "moefuse/Dialect/Launch/Launch.h"

#include "mlir/IR/Builders.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Runtime/TilePlan.h"

using namespace mlir;
using namespace mlir::moe::launch;
using moefuse::KernelKind;
using moefuse::KernelSpec;

static ParseResult parseLines(OpAsmParser &parser, ArrayAttr &lines) {
  return parser.parseAttribute(lines);
}

static void printLines(OpAsmPrinter &printer, Operation *, ArrayAttr lines) {
  printer << '[';
  printer.increaseIndent();
  llvm::interleave(
      lines,
      [&](Attribute line) {
        printer.printNewline();
        printer << line;
      },
      [&] { printer << ','; });
  printer.decreaseIndent();
  printer.printNewline();
  printer << ']';
}

#include "moefuse/Dialect/Launch/LaunchDialect.cpp.inc"

#define GET_OP_CLASSES
#include "moefuse/Dialect/Launch/LaunchOps.cpp.inc"

void LaunchDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "moefuse/Dialect/Launch/LaunchOps.cpp.inc"
      >();
}

SmallVector<bool> moe::launch::getWrittenOperands(const KernelSpec &spec) {
  if (spec.kind == KernelKind::Groups)
    return {false, true};

  SmallVector<bool> written(spec.groups > 0, false);
  if (spec.kind == KernelKind::Linear)
    written.push_back(false);
  else if (spec.kind == KernelKind::Wgrad)
    written.append(2 + spec.accumulates, false);
  for (const moefuse::Product &product : spec.products) {
    written.append(1 + product.hasBias + product.biasScale.has_value(), false);
    written.append(product.isKept, true);
  }
  for (size_t port = spec.products.size(); port < spec.inputs.size(); ++port)
    written.push_back(false);
  written.append(spec.results.size(), true);
  return written;
}

KernelSpec KernelOp::parseSpec() {
  std::string error;
  return KernelSpec::parse(getSpec(), error).value_or(KernelSpec());
}

std::string KernelOp::getSourceText() {
  std::string text;
  if (ArrayAttr lines = getSourceAttr())
    for (StringRef line : lines.getAsValueRange<StringAttr>())
      text.append(line).push_back('\n');
  return text;
}

LogicalResult KernelOp::verifyRegions() {
  std::string error;
  std::optional<KernelSpec> spec = KernelSpec::parse(getSpec(), error);
  if (!spec)
    return emitOpError("has a bad spec: ") << error;

  int bodies = getSource().has_value() + !getRegion().empty();
  if (spec->kind == KernelKind::Wgrad)
    return bodies == 0
               ? success()
               : emitOpError("is a wgrad, so takes no region and no source");
  if (spec->results.empty() && bodies != 0)
    return emitOpError("has no results, so takes no region and no source");
  if (!spec->results.empty() && bodies != 1)
    return emitOpError("expects either a region or source");
  if (getRegion().empty())
    return success();

  Block &body = getRegion().front();
  unsigned inputs = moefuse::countSlots(spec->inputs);
  if (body.getNumArguments() != inputs ||
      !llvm::all_of(body.getArgumentTypes(), llvm::IsaPred<Float32Type>))
    return emitOpError("expects ")
           << inputs << " f32 region arguments, but got ("
           << body.getArgumentTypes() << ")";
  unsigned results = moefuse::countSlots(spec->results);
  auto yield = dyn_cast<YieldOp>(body.back());
  if (!yield || yield->getNumOperands() != results)
    return emitOpError("expects its region to yield ") << results << " values";
  return success();
}

LogicalResult RowsOp::verify() {
  if (!isa<BlockArgument>(getSource()))
    return emitOpError("expects a function argument");
  return success();
}

LogicalResult ViewOp::verify() {
  MemRefType type = getType();
  if (!type.getLayout().isIdentity() ||
      ShapedType::isDynamicShape(type.getShape().drop_front()))
    return emitOpError("expects contiguous rows of a static width, but got ")
           << type;
  if (type.isDynamicDim(0) != static_cast<bool>(getRows()))
    return emitOpError("takes rows exactly if the first extent is dynamic");
  return success();
}

static FailureOr<SmallVector<bool>>
lookUpOperands(Operation *user, FlatSymbolRefAttr name,
               SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(user, name);
  if (!kernel)
    return user->emitOpError("refers to ") << name << ", which is no kernel";
  return getWrittenOperands(kernel.parseSpec());
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto written = lookUpOperands(*this, getKernelAttr(), symbols);
  if (failed(written))
    return failure();
  size_t writes = llvm::count(*written, true);
  size_t reads = written->size() - writes;
  if (getInputs().size() != reads || getNumResults() != writes)
    return emitOpError("expects ")
           << reads << " inputs and " << writes << " results, but got "
           << getInputs().size() << " and " << getNumResults();
  return success();
}

LogicalResult EnqueueOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto written = lookUpOperands(*this, getKernelAttr(), symbols);
  if (failed(written))
    return failure();
  if (getBuffers().size() != written->size())
    return emitOpError("expects ")
           << written->size() << " buffers, but got " << getBuffers().size();
  return success();
}

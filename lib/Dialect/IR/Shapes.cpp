//===- Shapes.cpp - Shape checks that the verifiers share -----------------===//

#include "Shapes.h"
#include "moefuse/Dialect/IR/MoE.h"

using namespace mlir;

static LogicalResult verifyEncoding(Operation *op, const Twine &name,
                                    RankedTensorType type) {
  bool isWeight = type.getRank() == 3;
  if (!type.getEncoding() || (isWeight && moe::isPerExpert(type)))
    return success();
  return op->emitOpError("expects ")
         << name << " to have no encoding"
         << (isWeight ? " or #moe.per_expert" : "") << ", but got " << type;
}

LogicalResult moe::verifyLayout(Operation *op, const Twine &name, Value tensor,
                                StringRef layout, int64_t rank,
                                bool startsWithRows) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getRank() != rank)
    return op->emitOpError("expects ")
           << name << " to be " << layout << ", but got " << type;
  // A dynamic extent is negative too.
  if (llvm::any_of(type.getShape().drop_front(startsWithRows ? 1 : 0),
                   [](int64_t extent) { return extent <= 0; }))
    return op->emitOpError("expects ")
           << name << " to be " << layout << " with positive, static extents"
           << (startsWithRows ? " apart from the rows" : "") << ", but got "
           << type;
  return verifyEncoding(op, name, type);
}

LogicalResult moe::verifyShape(Operation *op, const Twine &name, Value tensor,
                               StringRef layout, ArrayRef<int64_t> shape) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getShape() == shape)
    return verifyEncoding(op, name, type);
  return op->emitOpError("expects ")
         << name << " to be " << layout << ", that is "
         << RankedTensorType::get(shape, type.getElementType()) << ", but got "
         << type;
}

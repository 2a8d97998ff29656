//===- RowExtent.h - An extent that follows from a row count ----*- C++ -*-===//

#ifndef MOEFUSE_DIALECT_IR_ROWEXTENT_H
#define MOEFUSE_DIALECT_IR_ROWEXTENT_H

#include <cstdint>

namespace mlir::moe {

/// The extent (rows * factor + offset) / divisor, rounded down.
struct RowExtent {
  int64_t offset = 0, divisor = 1, factor = 1;

  int64_t apply(int64_t rows) const {
    return (rows * factor + offset) / divisor;
  }
  /// The same extent, as it follows from a count `multiple` times smaller.
  RowExtent scaledBy(int64_t multiple) const {
    return {offset, divisor, factor * multiple};
  }
  bool isIdentity() const { return *this == RowExtent(); }

  bool operator==(const RowExtent &other) const {
    return offset == other.offset && divisor == other.divisor &&
           factor == other.factor;
  }
  bool operator!=(const RowExtent &other) const { return !(*this == other); }
};

} // namespace mlir::moe

#endif // MOEFUSE_DIALECT_IR_ROWEXTENT_H

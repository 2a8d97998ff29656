//===- Entry.h - A public function's C symbols ------------------*- C++ -*-===//
//
// What the CPU and CUDA lowerings share: which functions can be compiled, and
// how the two symbols of Runtime/ABI.h look in the LLVM dialect.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_CONVERSION_ENTRY_ENTRY_H
#define MOEFUSE_CONVERSION_ENTRY_ENTRY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "moefuse/Analysis/RowCounts.h"

namespace mlir::moe {

/// Returns the public functions and erases the private ones, which nothing that
/// passes `checkEntry` can call. Any other op in the module is an error.
FailureOr<SmallVector<func::FuncOp>> keepEntries(ModuleOp module);

/// Checks that a public function can be compiled, and reports why not. On
/// success:
///   - its name makes two C symbols that collide with no others;
///   - it is one block of moe ops and a func.return;
///   - its arguments and results are groups, routings, quantized values, or
///     tensors of bf16, f16, f32, i32 or i64 that fit a moefuse_rt_tensor and
///     are static but for their rows;
///   - a wgrad computes each of its results that is per expert;
///   - the returned counts know every tensor, every quantized value, every
///     routing and all groups that an op makes;
///   - a constant row count suits the masked groups that divide it.
FailureOr<RowCounts> checkEntry(func::FuncOp function);

/// The tensor that a caller passes for an argument or a result of this type,
/// which is not quantized. That of a routing has a dynamic number of tokens.
RankedTensorType getStorageType(Type type);

/// The tensors for any type: one, or all those of a quantized value.
SmallVector<RankedTensorType, 3> getStorageTypes(Type type);

/// Whether an argument is used, and only as a static scale. Like the scales of
/// a quantized argument, it may then have any strides that are not negative.
bool isOnlyStaticScale(BlockArgument argument);

/// The buffer for a caller's tensor, of which only the last stride is known.
/// That of a #moe.per_expert tensor is a memref of its matrices' buffers.
MemRefType getCallerBufferType(RankedTensorType type);

/// The buffer for a caller's scales, of which no stride is known.
MemRefType getCallerScaleBufferType(RankedTensorType type);

/// The argument whose buffer a caller may also pass for this result, or null.
/// It is the addend of the wgrads, or the destination of the masked
/// activations, that make the result, and has no other use.
BlockArgument findInPlaceAddend(Value result);

/// Each adds one C symbol of the function called `name`, as an llvm.func at the
/// insertion point, and leaves the builder in its empty body. The body's first
/// argument is `tensors`, and the caller ends it with an llvm.return.
///
/// i32 moefuse_<name>(ptr tensors, ptr workspace, ptr stream)
Block *createEntry(OpBuilder &builder, Location loc, StringRef name);
/// i64 moefuse_<name>_workspace_size(ptr tensors)
Block *createWorkspaceSize(OpBuilder &builder, Location loc, StringRef name);

/// Continues in a new block if the i32 `status` is MOEFUSE_RT_OK, and returns
/// it from the enclosing llvm.func otherwise. The builder is at a block's end.
void returnIfFailed(OpBuilder &builder, Location loc, Value status);

/// One element of an array of moefuse_rt_tensor. Data is an !llvm.ptr, and
/// sizes and strides are i64. Each method builds at the builder's insertion
/// point. None makes a value of the whole struct: LLVM's fast instruction
/// selector leaves those to one that is quadratic in a block's length.
class TensorDescriptor {
public:
  TensorDescriptor(Value array, int32_t index) : array(array), index(index) {}

  /// The struct moefuse_rt_tensor.
  static Type getType(MLIRContext *context);

  Value loadData(OpBuilder &builder, Location loc) const;
  Value loadSize(OpBuilder &builder, Location loc, int32_t dim) const;
  Value loadStride(OpBuilder &builder, Location loc, int32_t dim) const;

  /// Sets every field. The entries past the rank become 0.
  void store(OpBuilder &builder, Location loc, Value data, ValueRange sizes,
             ValueRange strides) const;
  void copyFrom(OpBuilder &builder, Location loc,
                TensorDescriptor source) const;

private:
  Value array;
  int32_t index;
};

} // namespace mlir::moe

#endif // MOEFUSE_CONVERSION_ENTRY_ENTRY_H

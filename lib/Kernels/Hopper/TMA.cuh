//===- TMA.cuh - Copies between global and shared memory --------*- C++ -*-===//
//
// Every copy moves a box that is 128 bytes wide, with the 128-byte swizzle.
// Loads are 64 rows high and stores 16, the share of one warp. Only a box of
// packed weights is narrower, and has no swizzle.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_HOPPER_TMA_CUH
#define MOEFUSE_KERNELS_HOPPER_TMA_CUH

#include "GemmTile.cuh"
#include "Hopper/Barrier.cuh"

namespace moefuse::device {

constexpr int kBox = 64;
constexpr int kBoxRowBytes = kBox * 2;
constexpr int kBoxCodes = kBoxRowBytes;
constexpr int kBoxBytes = kBox * kBoxRowBytes;
/// A box's 4-bit codes, and where they land within it: see Unpacker.cuh.
constexpr int kPackedBytes = kBox * kBox / 2;
constexpr int kPackedOffset = kBoxBytes - kPackedBytes;

/// Coordinates in a 4-D tensor map, innermost first.
struct Coordinates {
  int x, y, z, w;
};

/// Where row `row` of `rows` lies in a matrix with a ragged map.
///
/// That map has extents (columns, B, ∞, ∞) and row strides (s, 2^35 - s, s),
/// where B is kRaggedRows. Coordinates (x, B - count + r, B, end) then address
/// row end - count + r, as B * 2^35 wraps to zero, and every r >= count is out
/// of bounds. So one map clips at the end of any group: loads give zeros there,
/// and stores are dropped.
__forceinline__ Coordinates locateRagged(const RaggedRows &rows, int row,
                                         int column) {
  return {column, kRaggedRows - rows.count + row, kRaggedRows, rows.end};
}

/// One expert's matrix, in a map of all of them.
struct ExpertMatrix {
  int z, w;

  __forceinline__ Coordinates at(int row, int column) const {
    return {column, row, z, w};
  }
};

/// Experts in one tensor are indexed by z. Tensors apart from each other share
/// a map too: its z and w count bytes, in units of 2^4 and 2^34.
template <typename Spec, int Size>
__forceinline__ ExpertMatrix findExpert(const ExpertTable<Size> &table,
                                        int plane, int group) {
  if constexpr (!Spec::kIsPerExpert)
    return {group, 0};
  const u64 offset = table.offsets[plane * Spec::kGroups % Size + group];
  return {int(offset % kCoarseStride / kFineStride),
          int(offset / kCoarseStride)};
}

__forceinline__ void prefetch(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__forceinline__ void loadBox(u32 destination, const TensorMap &map,
                             Coordinates at, Barrier barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global"
               ".mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(destination),
               "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w),
               "r"(barrier.address)
               : "memory");
}

/// Loads into both blocks of the cluster, and signals both barriers.
__forceinline__ void multicastBox(u32 destination, const TensorMap &map,
                                  Coordinates at, Barrier barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global"
               ".mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(destination),
               "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w),
               "r"(barrier.address), "h"(u16(0b11))
               : "memory");
}

__forceinline__ void storeBox(const TensorMap &map, Coordinates at,
                              u32 source) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
               " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(source)
               : "memory");
}

/// Adds a box to memory, in the map's element type.
__forceinline__ void addBox(const TensorMap &map, Coordinates at, u32 source) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group"
      " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(source)
      : "memory");
}

__forceinline__ void commitStores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but this thread's last `Pending` commits have read their
/// sources.
template <int Pending>
__forceinline__ void awaitStoreSources() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

__forceinline__ void awaitStores() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_HOPPER_TMA_CUH

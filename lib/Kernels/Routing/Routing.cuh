//===- Routing.cuh - The entries of a routing -------------------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_ROUTING_ROUTING_CUH
#define MOEFUSE_KERNELS_ROUTING_ROUTING_CUH

#include "Types.cuh"

namespace moefuse::device {

/// Is -1 for a dead row.
template <typename Entry>
__forceinline__ Entry &slotOfRow(Entry *routing, int row) {
  return routing[2 * i64(row)];
}

/// Is -1 for a slot that lives elsewhere.
template <typename Entry>
__forceinline__ Entry &rowOfSlot(Entry *routing, int slot) {
  return routing[2 * i64(slot) + 1];
}

/// Is -1 for the slot -1.
template <int TopK>
__forceinline__ int getTokenOfSlot(int slot) {
  return slot < 0 ? -1 : int(u32(slot) / TopK);
}

/// The token that a row is gathered from, or -1 for a dead row.
template <int TopK>
__forceinline__ int findToken(const int *routing, int row) {
  return getTokenOfSlot<TopK>(slotOfRow(routing, row));
}

/// A slot's entry in a [tokens, TopK] matrix.
template <Type T, int TopK>
__forceinline__ char *locateSlot(View view, u32 slot) {
  return getAddress<T>(view, slot / TopK, slot % TopK);
}

/// Holds this many bytes as they lie in memory.
template <int Bytes>
struct alignas(Bytes) Piece {
  u32 words[Bytes / 4];
};
template <>
struct Piece<1> {
  u8 words[1];
};
template <>
struct Piece<2> {
  u16 words[1];
};

template <int Bytes>
__forceinline__ Piece<Bytes> &pieceAt(char *address) {
  return *reinterpret_cast<Piece<Bytes> *>(address);
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_ROUTING_ROUTING_CUH

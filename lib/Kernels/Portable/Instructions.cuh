//===- Instructions.cuh - cp.async, ldmatrix and mma.sync -------*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_PORTABLE_INSTRUCTIONS_CUH
#define MOEFUSE_KERNELS_PORTABLE_INSTRUCTIONS_CUH

#include "Codes.cuh"

namespace moefuse::device::portable {

extern __shared__ __align__(128) char sharedMemory[];

__forceinline__ u32 getSharedAddress(u32 offset) {
  return u32(__cvta_generic_to_shared(sharedMemory)) + offset;
}

/// The unit of copies, and a row of one of ldmatrix's matrices.
constexpr int kPieceBytes = 16;

/// If `isWanted`, starts to copy a piece, or else to zero it if not `exists`.
/// Only a piece that is copied needs a valid address.
template <int Offset>
__forceinline__ void copyPiece(u32 address, u64 from, bool isWanted,
                               bool exists) {
  asm volatile("{\n.reg .pred wanted, missing;\n"
               "setp.ne.b32 wanted, %2, 0;\n"
               "setp.eq.b32 missing, %3, 0;\n"
               "@wanted cp.async.cg.shared.global.L2::128B"
               " [%0+%4], [%1], 16, missing;\n}" ::"r"(address),
               "l"(from), "r"(int(isWanted)), "r"(int(exists)), "n"(Offset)
               : "memory");
}

/// Starts to copy a float, or else to zero it if not `exists`.
__forceinline__ void copyFloat(u32 address, const float *from,
                               bool exists = true) {
  asm volatile(
      "{\n.reg .pred missing;\n"
      "setp.eq.b32 missing, %2, 0;\n"
      "cp.async.ca.shared.global [%0], [%1], 4, missing;\n}" ::"r"(address),
      "l"(from), "r"(int(exists))
      : "memory");
}

/// Closes a batch of this thread's copies.
__forceinline__ void commitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `Batches` are in flight.
template <int Batches>
__forceinline__ void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Batches) : "memory");
}

/// Hides where a value comes from. The compiler must then keep it in registers,
/// and cannot compute it again at each step.
template <typename T>
__forceinline__ T pin(T value) {
  return __shfl_sync(kAllLanes, value, getLane());
}

/// Waits for nothing until its result is used. ptxas would pass an atomicAdd's,
/// or an unbounded increment's, through a shuffle at once.
__forceinline__ u32 increment(u32 *counter) {
  u32 old;
  asm volatile("atom.global.inc.u32 %0, [%1], 0xFFFFFFFE;"
               : "=r"(old)
               : "l"(counter));
  return old;
}

/// Loads four matrices of 8 pieces. Lane l names piece l % 8 of matrix l / 8.
template <bool Transposes>
__forceinline__ void loadMatrices(u32 address, u32 (&words)[4]) {
#define MOEFUSE_LDMATRIX(modifier)                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16"          \
               " {%0, %1, %2, %3}, [%4];"                                      \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]),               \
                 "=r"(words[3])                                                \
               : "r"(address)                                                  \
               : "memory")
  if constexpr (Transposes)
    MOEFUSE_LDMATRIX(".trans");
  else
    MOEFUSE_LDMATRIX("");
#undef MOEFUSE_LDMATRIX
}

/// From sm_90 to sm_110 mma.sync also takes FP8, but ptxas emulates that with
/// four more additions for each thread.
constexpr bool kMultipliesCodes = kCapability == 89 || kCapability >= 120;

/// Two of a word's four codes as f16. The order of a sum's terms is free, so
/// these are whichever two cost least.
template <Type T>
__forceinline__ u32 widenHalf(u32 word, int half) {
  if constexpr (kCapability < 89)
    return widenOddCodes<T>(word << 8 * half);
  return widenCodes<T>(word >> 16 * half);
}

/// Adds a·bᵀ to 16 by 8 sums. Both operands are 32 bytes deep.
template <Type A, Type B>
__forceinline__ void multiply(float (&sums)[4], const u32 (&a)[4], u32 b0,
                              u32 b1) {
#define MOEFUSE_WARP_MMA(shape, types)                                         \
  asm volatile(                                                                \
      "mma.sync.aligned." shape ".row.col.f32." types ".f32"                   \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (A == BF16) {
    MOEFUSE_WARP_MMA("m16n8k16", "bf16.bf16");
  } else if constexpr (A == F16) {
    MOEFUSE_WARP_MMA("m16n8k16", "f16.f16");
  } else if constexpr (!kMultipliesCodes) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 wide[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        wide[i] = widenHalf<A>(a[i], half);
      multiply<F16, F16>(sums, wide, widenHalf<B>(b0, half),
                         widenHalf<B>(b1, half));
    }
  } else if constexpr (A == E4M3 && B == E4M3) {
    MOEFUSE_WARP_MMA("m16n8k32", "e4m3.e4m3");
  } else if constexpr (A == E4M3) {
    MOEFUSE_WARP_MMA("m16n8k32", "e4m3.e5m2");
  } else if constexpr (B == E4M3) {
    MOEFUSE_WARP_MMA("m16n8k32", "e5m2.e4m3");
  } else {
    MOEFUSE_WARP_MMA("m16n8k32", "e5m2.e5m2");
  }
#undef MOEFUSE_WARP_MMA
}

} // namespace moefuse::device::portable

#endif // MOEFUSE_KERNELS_PORTABLE_INSTRUCTIONS_CUH

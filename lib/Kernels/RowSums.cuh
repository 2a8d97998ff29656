//===- RowSums.cuh - A linear's sums over rows ------------------*- C++ -*-===//
//
// No thread block sees a whole row. So an epilogue leaves each sum in scratch,
// as Spec::kRowShares f32 shares, and a second kernel adds those in order.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_ROWSUMS_CUH
#define MOEFUSE_KERNELS_ROWSUMS_CUH

#include "Gaps.cuh"
#include "Region.cuh"

namespace moefuse::device {

/// One share of slot S's sum, for each row.
template <typename Spec, int S>
__forceinline__ float *getRowShares(char *const &scratch, const int &rows,
                                    int share) {
  constexpr int kIndex = countRowSums<Spec, S>();
  return reinterpret_cast<float *>(scratch + kPartialsOffset) +
         i64(kIndex * Spec::kRowShares + share) * rows;
}

/// Runs with a thread for each row. `getView(slot)` says where the sums go.
template <typename Spec, typename GetView>
__forceinline__ void addRowShares(const Span *spans, char *scratch, int rows,
                                  GetView getView) {
  const int row = blockIdx.x * kBlockThreads + threadIdx.x;
  awaitPredecessor();
  if (row >= rows || isInGap<Spec>(spans, rows, row))
    return;
  const bool isLive = row < spans[Spec::kGroups].start;
  unroll<Spec::kInputs + Spec::kResults, Spec::kInputs>([&]<int S>() {
    constexpr Slot kSlot = Spec::kSlots[S];
    if constexpr (kSlot.role == Role::Row) {
      float sum = 0;
      if (isLive)
        for (int share = 0; share < Spec::kRowShares; ++share)
          sum += getRowShares<Spec, S>(scratch, rows, share)[row];
      store<kSlot.type>(getAddress<kSlot.type>(getView(S), 0, row), sum);
    }
  });
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_ROWSUMS_CUH

//===- Points.cuh - Runs a region on a few columns of one row ---*- C++ -*-===//

#ifndef MOEFUSE_KERNELS_POINTS_CUH
#define MOEFUSE_KERNELS_POINTS_CUH

#include "Region.cuh"

namespace moefuse::device {

/// The values of every slot at `N` consecutive points of the grid.
template <typename Spec, int N>
struct Points {
  static constexpr int kSlots = Spec::kInputs + Spec::kResults;
  using Params = ActivationParams<kSlots>;

  float values[kSlots][N];

  __forceinline__ void evaluate(const Params &params, int row, int group,
                                int column) {
    unroll<Spec::kInputs>(
        [&]<int S>() { read<S>(params.slots[S], row, group, column); });
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float point[kSlots];
      unroll<Spec::kInputs>([&]<int S>() { point[S] = values[S][i]; });
      Spec::apply(point, point + Spec::kInputs);
      unroll<kSlots, Spec::kInputs>([&]<int S>() { values[S][i] = point[S]; });
    }
  }

  /// Writes the results that are matrices.
  __forceinline__ void write(const Params &params, int row, int column) const {
    unroll<kSlots, Spec::kInputs>([&]<int S>() {
      constexpr Slot kSlot = Spec::kSlots[S];
      if constexpr (kSlot.isMatrix() && !(kSlot.isPair() && kIsMingled)) {
        store<kSlot.type>(locate<S>(params.slots[S], row, column), values[S]);
      } else if constexpr (kSlot.role == Role::Gate) {
        float both[2 * N];
#pragma unroll
        for (int i = 0; i < N; ++i) {
          both[locateColumn<Role::Gate, Spec::kInterleave>(i)] = values[S][i];
          both[locateColumn<Role::Up, Spec::kInterleave>(i)] = values[S + 1][i];
        }
        store<kSlot.type>(locate<S>(params.slots[S], row, column), both);
      }
    });
  }

private:
  /// Whether one access holds both gate and up columns.
  static constexpr bool kIsMingled = Spec::kInterleave % N != 0;

  template <int S>
  static __forceinline__ char *locate(View view, int row, int column) {
    constexpr Slot kSlot = Spec::kSlots[S];
    return getAddress<kSlot.type>(
        view, row, locateColumn<kSlot.role, Spec::kInterleave>(column));
  }

  template <int S>
  __forceinline__ void read(View view, int row, int group, int column) {
    constexpr Slot kSlot = Spec::kSlots[S];
    if constexpr (kSlot.role == Role::Row || kSlot.role == Role::Group) {
      float value = load<kSlot.type>(getAddress<kSlot.type>(
          view, 0, kSlot.role == Role::Row ? row : group));
#pragma unroll
      for (float &copy : values[S])
        copy = value;
    } else if constexpr (!(kSlot.isPair() && kIsMingled)) {
      load<kSlot.type>(locate<S>(view, kSlot.isMatrix() ? row : group, column),
                       values[S]);
    } else if constexpr (kSlot.role == Role::Gate) {
      float both[2 * N];
      load<kSlot.type>(locate<S>(view, row, column), both);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[S][i] = both[locateColumn<Role::Gate, Spec::kInterleave>(i)];
        values[S + 1][i] = both[locateColumn<Role::Up, Spec::kInterleave>(i)];
      }
    }
  }
};

/// Calls `body.template operator()<N>()` with the most columns that a thread
/// can access at once.
template <typename Spec, typename Body>
__forceinline__ void withVectorWidth(bool isAligned, Body &&body) {
  if constexpr (Spec::kIsVectorizable) {
    if (isAligned)
      return body.template operator()<kVectorColumns>();
  }
  body.template operator()<1>();
}

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_POINTS_CUH

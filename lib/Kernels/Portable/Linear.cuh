//===- Linear.cuh - A grouped linear with a generated epilogue --*- C++ -*-===//
//
// A is the input's ragged rows, and B is the weight of their group.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_PORTABLE_LINEAR_CUH
#define MOEFUSE_KERNELS_PORTABLE_LINEAR_CUH

#include "Portable/LinearEpilogue.cuh"

namespace moefuse::device::portable {

template <typename Spec>
class Linear : public LinearEpilogue<Spec> {
  using Experts = ExpertTable<Spec::kTableSize>;

public:
  using Params = typename LinearEpilogue<Spec>::Params;

  static __forceinline__ void run(const Params &params,
                                  const Experts &experts) {
    awaitPredecessor();
    Linear linear(params, experts);
    // A token-major input's tiles are its panels.
    constexpr Cut kCut = Spec::kIsTokenMajor ? Cut::Plain : Cut::Even;
    runTiles<Spec>(linear,
                   RaggedOrder<Spec, kCut, kStripPitch>(params.region.spans),
                   params.scratch);
    linear.clearDeadRows();
  }

  static __forceinline__ void finishRowSums(const Params &params) {
    addRowShares<Spec>(params.region.spans, params.scratch, params.region.rows,
                       [&](int slot) { return params.region.slots[slot]; });
  }

  static constexpr bool kIsRagged = true;

  static __forceinline__ int countRows(const Tile &tile) {
    return tile.rows.count;
  }

  __forceinline__ auto getLoader(const Tile &tile) const {
    const auto input = getInput(tile);
    return Loader<Spec, decltype(getInput(tile)), Weights<Spec>>(
        input, {params.weights, experts, tile}, Spec::kDepth, params.canCopy);
  }

private:
  __forceinline__ Linear(const Params &params, const Experts &experts)
      : LinearEpilogue<Spec>(params), params(params), experts(experts) {}

  __forceinline__ auto getInput(const Tile &tile) const {
    if constexpr (Spec::kIsTokenMajor)
      return InputPanel<Spec>(params.input, tile,
                              params.region.spans[tile.group]);
    else
      return InputRows<Spec>{params.input, tile};
  }

  const Params &params;
  const Experts &experts;
};

} // namespace moefuse::device::portable

#endif // MOEFUSE_KERNELS_PORTABLE_LINEAR_CUH

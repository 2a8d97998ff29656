//===- Route.cuh - A stable counting sort of the slots ----------*- C++ -*-===//
//
// Each thread block places one chunk of the slots, and each of its warps one
// share of that. A block counts all slots in *cells*, one for each bin and
// warp, and a running sum over the cells then gives each warp the row of its
// first slot in each bin. So a slot is counted in the first cell that it comes
// before:
//
//     a slot of bin b in     an earlier chunk   warp w's share   a later chunk
//     counts in the cell     (b, 0)             (b, w + 1)       (b + 1, 0)
//
// No block waits for another. For many slots, an earlier kernel counts each
// chunk once, and the blocks add up those counts instead.
//
//===----------------------------------------------------------------------===//

#ifndef MOEFUSE_KERNELS_ROUTING_ROUTE_CUH
#define MOEFUSE_KERNELS_ROUTING_ROUTE_CUH

#include "Routing/Routing.cuh"
#include "Routing/RoutingParams.h"
#include "Tables.cuh"

namespace moefuse::device {

template <typename Spec>
class Route {
  /// Two bins follow the experts'. Their slots take the dead rows.
  static constexpr int kElsewhere = Spec::kGroups, kBad = kElsewhere + 1;
  /// Includes padding, so that a chunk's counts are whole accesses.
  static constexpr int kBins = Spec::kBins;
  static_assert(kBins > kBad && kBins % 4 == 0);

  /// The warps that place slots.
  static constexpr int kWarps = 1 << Spec::kWarpBits;
  /// One more cell, (kBins, 0), follows the last bin. It also serves the lanes
  /// that have no slot.
  static constexpr int kCellsPerThread =
      divideCeil(kBins * kWarps + 1, kBlockThreads);
  static constexpr int kCells = kCellsPerThread * kBlockThreads;
  /// The loads that a thread has in flight while it counts.
  static constexpr int kBatch = 8;

  static constexpr int kWeightBytes = kBytes<Spec::kWeightType>;
  struct Choice {
    i64 id;
    Piece<kWeightBytes> weight;
  };

public:
  static __forceinline__ void countChunk(const RouteParams &params) {
    __shared__ int counts[kBins];
    for (int bin = threadIdx.x; bin < kBins; bin += kBlockThreads)
      counts[bin] = 0;
    __syncthreads();
    awaitPredecessor();
    forEachSlot(params, getChunk(params),
                [&](int, int bin) { atomicAdd(&counts[bin], 1); });
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += kBlockThreads)
      params.counts[blockIdx.x * kBins + bin] = counts[bin];
  }

  static __forceinline__ void run(const RouteParams &params) {
    const Span chunk = getChunk(params);
    const int warp = threadIdx.x / kWarpSize;
    const int shareBits = params.chunkBits - Spec::kWarpBits;
    const int first = chunk.start + (least(warp, kWarps) << shareBits);
    const int end = min(first + (1 << shareBits), chunk.start + chunk.length);
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i)
      getCell(threadIdx.x * kCellsPerThread + i) = 0;
    __syncthreads();
    awaitPredecessor();

    Choice next = readChoice(params, first + getLane(), end);
    forEachSlot(params, params.counts ? chunk : Span{0, params.rows},
                [&](int slot, int bin) {
                  const int owner = (slot - chunk.start) >> shareBits;
                  atomicAdd(&getCell(bin, max(min(owner + 1, kWarps), 0)), 1);
                });
    if (params.counts)
      addOtherChunks(params);
    __syncthreads();
    accumulateCells();
    if (blockIdx.x == 0)
      writeSpans(params);

#pragma unroll 1
    for (int slot = first + getLane(); slot - getLane() < end;
         slot += kWarpSize) {
      const Choice choice = next;
      next = readChoice(params, slot + kWarpSize, end);
      const int bin = slot < end ? getBin(choice.id) : kBins;
      const int row = takeRow(bin, warp);
      if (slot < end)
        place(params, slot, choice, bin, row);
    }
  }

private:
  /// Every 33rd word is skipped, which spreads both one warp's cells and the
  /// threads' runs of cells over the banks.
  static __forceinline__ int &getCell(u32 index) {
    __shared__ int cells[kCells + kCells / kWarpSize];
    return cells[index + index / kWarpSize];
  }
  static __forceinline__ int &getCell(int bin, int warp) {
    return getCell(bin * kWarps + warp);
  }

  static __forceinline__ Span getChunk(const RouteParams &params) {
    const int start = blockIdx.x << params.chunkBits;
    return {start, min(1 << params.chunkBits, params.rows - start)};
  }

  static __forceinline__ int getBin(i64 id) {
    return u64(id) <= kElsewhere ? int(id) : id == -1 ? kElsewhere : kBad;
  }

  static __forceinline__ i64 readId(const RouteParams &params, int slot) {
    return loadInteger<Spec::kType>(
        locateSlot<Spec::kType, Spec::kTopK>(params.ids, slot));
  }

  static __forceinline__ Choice readChoice(const RouteParams &params, int slot,
                                           int end) {
    Choice choice = {};
    if (slot < end) {
      choice.id = readId(params, slot);
      if constexpr (Spec::kHasWeights)
        choice.weight = pieceAt<kWeightBytes>(
            locateSlot<Spec::kWeightType, Spec::kTopK>(params.weights, slot));
    }
    return choice;
  }

  /// Calls `visit(slot, bin)` for each of `slots`, in any thread and order.
  template <typename Visit>
  static __forceinline__ void forEachSlot(const RouteParams &params, Span slots,
                                          Visit visit) {
    const int end = slots.start + slots.length;
#pragma unroll 1
    for (int first = slots.start + threadIdx.x; first < end;
         first += kBatch * kBlockThreads) {
      i64 ids[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        ids[i] = readId(params, min(first + i * kBlockThreads, end - 1));
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        if (first + i * kBlockThreads < end)
          visit(first + i * kBlockThreads, getBin(ids[i]));
    }
  }

  /// A team of threads reads one chunk's counts, four bins to a thread.
  static __forceinline__ void addOtherChunks(const RouteParams &params) {
    constexpr int kTeam = kBins / 4, kLoads = 16;
    constexpr int kTeams = kTeam < kBlockThreads ? kBlockThreads / kTeam : 1;
#pragma unroll 1
    for (u32 index = threadIdx.x; index < kTeams * kTeam;
         index += kBlockThreads) {
      const int bin = index % kTeam * 4;
      int earlier[4] = {}, later[4] = {};
#pragma unroll 1
      for (u32 first = index / kTeam; first < gridDim.x;
           first += kLoads * kTeams) {
        Piece<16> counts[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i)
          counts[i] = reinterpret_cast<const Piece<16> &>(
              params.counts[min(first + i * kTeams, gridDim.x - 1) * kBins +
                            bin]);
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          const u32 chunk = first + i * kTeams;
          const int isEarlier = chunk < blockIdx.x;
          const int isLater = chunk > blockIdx.x && chunk < gridDim.x;
#pragma unroll
          for (int j = 0; j < 4; ++j) {
            earlier[j] += counts[i].words[j] * isEarlier;
            later[j] += counts[i].words[j] * isLater;
          }
        }
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        atomicAdd(&getCell(bin + j, 0), earlier[j]);
        atomicAdd(&getCell(bin + j + 1, 0), later[j]);
      }
    }
  }

  /// Adds all earlier cells to each.
  static __forceinline__ void accumulateCells() {
    const int first = threadIdx.x * kCellsPerThread;
    int sums[kCellsPerThread], own = 0;
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i)
      sums[i] = own += getCell(first + i);
    const int earlier = sumOverBlock(own).earlier;
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i)
      getCell(first + i) = earlier + sums[i];
    __syncthreads();
  }

  /// The first warp of the first block begins where each group does.
  static __forceinline__ void writeSpans(const RouteParams &params) {
#pragma unroll 1
    for (int bin = threadIdx.x; bin <= kElsewhere; bin += kBlockThreads) {
      const int start = getCell(bin, 0);
      const int end = bin < kElsewhere ? getCell(bin + 1, 0) : params.rows;
      params.spans[bin] = {start, end - start};
    }
    __syncthreads();
  }

  /// Gives the lanes of each bin its next rows, in order.
  static __forceinline__ int takeRow(int bin, int warp) {
    const u32 peers = __match_any_sync(kAllLanes, bin);
    int &cursor = getCell(bin, bin < kBins ? warp : 0);
    const int row = cursor + __popc(peers & ((1u << getLane()) - 1));
    __syncwarp();
    if (peers >> getLane() == 1 && bin < kBins)
      cursor = row + 1;
    __syncwarp();
    return row;
  }

  static __forceinline__ void place(const RouteParams &params, int slot,
                                    Choice choice, int bin, int row) {
    const bool isLive = bin < kElsewhere;
    slotOfRow(params.routing, row) = isLive ? slot : -1;
    rowOfSlot(params.routing, slot) = isLive ? row : -1;
    if constexpr (Spec::kHasWeights)
      pieceAt<kWeightBytes>(params.sortedWeights + i64(row) * kWeightBytes) =
          isLive ? choice.weight : Piece<kWeightBytes>{};
    // Only one bad id has the last row.
    if (bin == kBad && row == params.rows - 1)
      report(*params.error, {.value = choice.id,
                             .index = slot,
                             .limit = Spec::kGroups,
                             .topK = Spec::kTopK,
                             .fault = Fault::Id});
  }
};

} // namespace moefuse::device

#endif // MOEFUSE_KERNELS_ROUTING_ROUTE_CUH

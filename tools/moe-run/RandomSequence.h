//===- RandomSequence.h - Seeded random numbers -----------------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_RANDOMSEQUENCE_H
#define MOEFUSE_TOOLS_MOE_RUN_RANDOMSEQUENCE_H

#include <cmath>
#include <cstdint>

namespace mlir::moe {

/// Element `index` of a SplitMix64 sequence: the same on every platform, and in
/// any order.
class RandomSequence {
public:
  RandomSequence(uint64_t seed, uint64_t stream)
      : start(mix(mix(seed) + stream)) {}

  uint64_t operator[](uint64_t index) const {
    return mix(start + (index + 1) * 0x9e3779b97f4a7c15);
  }

  /// The sum of four uniform values, with mean 0 and variance 1.
  double getBellShaped(uint64_t index) const {
    uint64_t bits = (*this)[index];
    auto sum = static_cast<double>((bits & 0xffff) + (bits >> 16 & 0xffff) +
                                   (bits >> 32 & 0xffff) + (bits >> 48));
    return (sum / 0xffff - 2) * std::sqrt(3.0);
  }

  /// A factor between 1 / √2 and √2.
  double getFactor(uint64_t index) const {
    return (1 + static_cast<double>((*this)[index] & 0xffff) / 0xffff) /
           std::sqrt(2.0);
  }

private:
  static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  uint64_t start;
};

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_RANDOMSEQUENCE_H

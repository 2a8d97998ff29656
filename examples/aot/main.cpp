//===- main.cpp - Runs layer.mlir, compiled ahead of time -----------------===//

#include "Device.h"
#include "layer.h"

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

// As in layer.mlir. A call with other sizes is refused.
constexpr int64_t kExperts = 4, kTopK = 2, kHidden = 128, kInner = 64;

namespace {

class BFloat16 {
public:
  /// Rounds to the nearest, and ties to even.
  BFloat16(float value = 0) {
    uint32_t wide = 0;
    std::memcpy(&wide, &value, sizeof(wide));
    bits = (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const {
    uint32_t wide = uint32_t{bits} << 16;
    float value = 0;
    std::memcpy(&value, &wide, sizeof(value));
    return value;
  }

private:
  uint16_t bits;
};

struct Inputs {
  int64_t tokens;
  std::vector<BFloat16> x, w1, w2;
  std::vector<int32_t> ids;
  std::vector<float> weights;
};

} // namespace

static Inputs makeInputs(int64_t tokens) {
  std::mt19937 random;
  auto draw = [&](int64_t count, float deviation) {
    std::normal_distribution<float> normal(0, deviation);
    std::vector<BFloat16> values(count);
    for (BFloat16 &value : values)
      value = normal(random);
    return values;
  };
  Inputs inputs = {tokens,
                   draw(tokens * kHidden, 1),
                   draw(kExperts * 2 * kInner * kHidden, 0.1F),
                   draw(kExperts * kHidden * kInner, 0.1F),
                   {},
                   {}};
  for (int64_t slot = 0; slot < tokens * kTopK; ++slot) {
    inputs.ids.push_back(random() % kExperts);
    inputs.weights.push_back(std::uniform_real_distribution<float>()(random));
  }
  return inputs;
}

static std::vector<BFloat16> runCompiled(const Inputs &inputs) {
  moefuse_rt_tensor tensors[MOEFUSE_LAYER_NUM_TENSORS] = {};
  std::vector<Memory> memory;
  auto pass = [&](int index, const auto &values, std::vector<int64_t> shape) {
    size_t bytes = values.size() * sizeof(values[0]);
    moefuse_rt_tensor &tensor = tensors[index];
    tensor.data = memory.emplace_back(allocate(bytes)).get();
    copy(tensor.data, values.data(), bytes);
    int64_t stride = 1;
    for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
      tensor.sizes[dim] = shape[dim];
      tensor.strides[dim] = stride;
    }
  };
  const int64_t tokens = inputs.tokens;
  std::vector<BFloat16> out(tokens * kHidden, NAN);
  pass(MOEFUSE_LAYER_TENSOR_X, inputs.x, {tokens, kHidden});
  pass(MOEFUSE_LAYER_TENSOR_W1, inputs.w1, {kExperts, 2 * kInner, kHidden});
  pass(MOEFUSE_LAYER_TENSOR_W2, inputs.w2, {kExperts, kHidden, kInner});
  pass(MOEFUSE_LAYER_TENSOR_IDS, inputs.ids, {tokens, kTopK});
  pass(MOEFUSE_LAYER_TENSOR_WEIGHTS, inputs.weights, {tokens, kTopK});
  pass(MOEFUSE_LAYER_TENSOR_OUT, out, {tokens, kHidden});

  int64_t bytes = moefuse_layer_workspace_size(tensors);
  if (bytes < 0)
    throw std::runtime_error(moefuse_rt_last_error());
  Memory workspace = allocate(bytes);
  if (moefuse_layer(tensors, workspace.get(), /*stream=*/nullptr))
    throw std::runtime_error(moefuse_rt_last_error());
  copy(out.data(), tensors[MOEFUSE_LAYER_TENSOR_OUT].data,
       out.size() * sizeof(BFloat16));
  // A GPU reports bad expert ids only after its kernels have run.
  if (moefuse_rt_check_deferred())
    throw std::runtime_error(moefuse_rt_last_error());
  return out;
}

static BFloat16 dot(const BFloat16 *a, const BFloat16 *b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i)
    sum += static_cast<double>(a[i]) * b[i];
  return static_cast<float>(sum);
}

static std::vector<double> runPlainLoop(const Inputs &inputs) {
  std::vector<double> out(inputs.tokens * kHidden);
  for (int64_t slot = 0; slot < inputs.tokens * kTopK; ++slot) {
    const int64_t token = slot / kTopK, expert = inputs.ids[slot];
    const BFloat16 *x = &inputs.x[token * kHidden];
    const BFloat16 *w1 = &inputs.w1[expert * 2 * kInner * kHidden];
    const BFloat16 *w2 = &inputs.w2[expert * kHidden * kInner];
    BFloat16 activation[kInner];
    for (int64_t i = 0; i < kInner; ++i) {
      float gate = dot(x, w1 + i * kHidden, kHidden);
      float up = dot(x, w1 + (kInner + i) * kHidden, kHidden);
      activation[i] = gate / (1 + std::exp(-gate)) * up * inputs.weights[slot];
    }
    for (int64_t i = 0; i < kHidden; ++i)
      out[token * kHidden + i] += dot(activation, w2 + i * kInner, kInner);
  }
  return out;
}

static bool check(int64_t tokens) {
  Inputs inputs = makeInputs(tokens);
  std::vector<BFloat16> got = runCompiled(inputs);
  std::vector<double> want = runPlainLoop(inputs);
  double difference = 0, norm = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    difference += (got[i] - want[i]) * (got[i] - want[i]);
    norm += want[i] * want[i];
  }
  double error = std::sqrt(difference / norm);
  bool isRight = error <= 1e-2;
  std::printf("%lld tokens: relative error %.1e, %s\n",
              static_cast<long long>(tokens), error, isRight ? "ok" : "WRONG");
  return isRight;
}

int main() try {
  startDevice();
  // On Hopper, the first runs the decode kernels and the second the tiled ones.
  return check(3) && check(500) ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

// Prints the results of the statements in REGION for four inputs.

extern "C" int printf(const char *, ...);

static float fromBits(unsigned bits) { return __builtin_bit_cast(float, bits); }

static void apply(const float *in, float *out) {
#include REGION
}

int main() {
  constexpr int results = 26;
  const float in[4][4] = {
      {1, 2, 0, 0}, {2, 2, 0, 1}, {2, 1, 1, 0}, {__builtin_nanf(""), 1, 1, 1}};
  float out[4][results];
  for (int i = 0; i < 4; ++i)
    apply(in[i], out[i]);
  for (int r = 0; r < results; ++r)
    printf("%g%g%g%g\n", out[0][r], out[1][r], out[2][r], out[3][r]);
}

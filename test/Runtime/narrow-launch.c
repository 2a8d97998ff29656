// The operands of GEMMs with global scales, panels and narrow results.
//
// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t
// RUN: clang -shared -fPIC %S/Inputs/printing-driver.c -o %t/libcuda.so.1
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t/launch
// RUN: env LD_LIBRARY_PATH=%t %t/launch | FileCheck %s --match-full-lines

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>

#define SHAPE "arch=sm_90a groups=3 depth=64 width=96 "

/// Nothing reads it.
static _Alignas(256) char memory[256];

static const moefuse_rt_tensor kGroups = {memory, {4, 2}, {2, 1}},
                               kInput = {memory, {10, 64}, {64, 1}},
                               kWeight = {
                                   memory, {3, 96, 64}, {96 * 64, 64, 1}};

static moefuse_rt_tensor vector(int64_t size, int64_t stride) {
  return (moefuse_rt_tensor){memory, {size}, {stride}};
}

static void launchOnTenRows(const char *spec,
                            const moefuse_rt_tensor *operands) {
  moefuse_rt_kernel kernel = {1, spec, "out[0] = in[0];"};
  puts(moefuse_rt_launch(&kernel, operands, 10, memory, NULL)
           ? moefuse_rt_last_error()
           : "ok");
}

static void testMaxima(void) {
  const char *spec =
      "kind=linear " SHAPE "global_scales=both products=xw inputs=each:bf16 "
      "results=each:bf16:e2m1/1x16/rows/two_level/grouped:maxima";
  // An operand has one global scale, or one for each group at any stride.
  moefuse_rt_tensor operands[] = {kGroups, kInput,       vector(1, 1),
                                  kWeight, vector(3, 2), vector(3, 1)};
  //      CHECK: fill 3 with 0
  //      CHECK: ok
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: maxima must be contiguous
  operands[5] = vector(3, 2);
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: a result's maxima {{.*}} must have shape [3], got [1]
  operands[5] = vector(1, 1);
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: the global scales {{.*}} from 0 to under 4 GiB, got -1 {{.*}}
  operands[4] = vector(3, -1);
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: the global scales {{.*}} must have shape [3], got [2]
  operands[2] = vector(2, 1);
  launchOnTenRows(spec, operands);
}

static void testPackedResult(void) {
  const char *spec = "kind=linear " SHAPE "products=xw inputs=each:bf16 "
                     "results=each:bf16:e2m1/1x32/rows/exponent_down:computed";
  // Scales of one byte may lie anywhere.
  moefuse_rt_tensor operands[] = {kGroups,
                                  kInput,
                                  kWeight,
                                  {memory, {10, 48}, {48, 1}},
                                  {memory + 1, {10, 3}, {3, 1}}};
  //      CHECK: moefuse_linear<<<{{.*}}
  // CHECK-NEXT: ok
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: a result {{.*}} multiples of 16 bytes, {{.*}}
  operands[3].strides[0] = 56;
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: a result {{.*}} must have shape [10, 48], got [10, 96]
  operands[3] = (moefuse_rt_tensor){memory, {10, 96}, {96, 1}};
  launchOnTenRows(spec, operands);
}

static void testPanels(void) {
  const char *spec =
      "kind=wgrad " SHAPE "paneled=true global_scales=second results=each:bf16";
  moefuse_rt_tensor operands[] = {kGroups,
                                  {memory, {391, 96}, {96, 1}},
                                  {memory, {391, 64}, {64, 1}},
                                  vector(3, 1),
                                  kWeight};
  //      CHECK: moefuse_wgrad<<<{{.*}}
  // CHECK-NEXT: ok
  launchOnTenRows(spec, operands);
  // CHECK-NEXT: the input {{.*}} must have shape [391, 64], got [10, 64]
  operands[2] = kInput;
  launchOnTenRows(spec, operands);
}

int main(void) {
  testMaxima();
  testPackedResult();
  testPanels();
  return 0;
}

// Each limit on a stride: the largest that a launch takes, and the next.
//
// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t
// RUN: clang -shared -fPIC %S/Inputs/printing-driver.c -o %t/libcuda.so.1
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t/launch
// RUN: env LD_LIBRARY_PATH=%t %t/launch | grep -v -e '<<<' -e ^load \
// RUN:   | FileCheck %s --match-full-lines

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>
#include <string.h>

#define GIB (INT64_C(1) << 30)

enum { kGroups, kInput, kInputScales, kWeight, kWeightScales, kResult, kCount };

/// Nothing reads it.
static _Alignas(256) char memory[256];

static const moefuse_rt_tensor kOperands[kCount] = {
    {memory, {3, 2}, {2, 1}},
    {memory, {8, 256}, {256, 1}},
    {memory, {8, 2}, {2, 1}},
    {memory, {2, 128, 256}, {128 * 256, 256, 1}},
    {memory, {2, 1, 2}, {2, 2, 1}},
    {memory, {8, 128}, {128, 1}}};

static void launchWith(int operand, int axis, int64_t stride) {
  static moefuse_rt_kernel linear = {
      1,
      "kind=linear arch=sm_90a groups=2 depth=256 width=128 products=xw+kept "
      "inputs=each:bf16 formats=e4m3/1x128/rows,e4m3/128x128/rows",
      ""};
  moefuse_rt_tensor operands[kCount];
  memcpy(operands, kOperands, sizeof operands);
  operands[operand].strides[axis] = stride;
  int status = moefuse_rt_launch(&linear, operands, 8, memory, NULL);
  printf("%d: %s\n", status, status ? moefuse_rt_last_error() : "ok");
}

static void testRows(void) {
  //      CHECK: 0: ok
  launchWith(kInput, 0, 32 * GIB - 16);
  // CHECK-NEXT: 1: the input {{.*}} rows from 0 to under 32 GiB, {{.*}}
  launchWith(kInput, 0, 32 * GIB);
  // CHECK-NEXT: 1: the input {{.*}} 32 GiB, got -256 elements of 8 bits
  launchWith(kInput, 0, -256);
  // The limit counts bytes.
  // CHECK-NEXT: 0: ok
  launchWith(kResult, 0, 16 * GIB - 8);
  // CHECK-NEXT: 1: {{.*}} 32 GiB, got 17179869184 elements of 16 bits
  launchWith(kResult, 0, 16 * GIB);
  // In bytes, this one would wrap around to 256.
  // CHECK-NEXT: 1: {{.*}} 32 GiB, got -9223372036854775680 elements of 16 bits
  launchWith(kResult, 0, INT64_MIN + 128);
}

static void testMatrices(void) {
  // CHECK-NEXT: 0: ok
  launchWith(kWeight, 0, 1024 * GIB - 16);
  // CHECK-NEXT: 1: {{.*}}weight {{.*}} matrices from 0 to under 1024 GiB{{.*}}
  launchWith(kWeight, 0, 1024 * GIB);
  // CHECK-NEXT: 0: ok
  launchWith(kWeightScales, 0, 256 * GIB - 1);
  // CHECK-NEXT: 1: {{.*}}scales {{.*}} matrices from 0 to under 1024 GiB{{.*}}
  launchWith(kWeightScales, 0, 256 * GIB);
}

static void testScales(void) {
  // CHECK-NEXT: 0: ok
  launchWith(kInputScales, 0, GIB - 1);
  // CHECK-NEXT: 1: the input's scales {{.*}} under 4 GiB, got 1073741824 {{.*}}
  launchWith(kInputScales, 0, GIB);
  // CHECK-NEXT: 0: ok
  launchWith(kInputScales, 1, GIB - 1);
  // CHECK-NEXT: 1: the input's scales {{.*}} under 4 GiB, got 1073741824 {{.*}}
  launchWith(kInputScales, 1, GIB);
  // Past the limit on rows too, it is still the tighter one that is named.
  // CHECK-NEXT: 1: the input's scales {{.*}} under 4 GiB, {{.*}}
  launchWith(kInputScales, 0, 64 * GIB);
  // The stride of an axis with one entry means nothing.
  // CHECK-NEXT: 0: ok
  launchWith(kWeightScales, 1, INT64_MAX);
}

int main(void) {
  testRows();
  testMatrices();
  testScales();
  return 0;
}

// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t
// RUN: clang -shared -fPIC %S/Inputs/printing-driver.c -o %t/libcuda.so.1
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t/launch
// RUN: env LD_LIBRARY_PATH=%t %t/launch | FileCheck %s --match-full-lines
//
// RUN: env LD_LIBRARY_PATH=%t MOCK_MAJOR=8 %t/launch \
// RUN:   | FileCheck %s --check-prefix=ARCH --implicit-check-not='<<<'
// ARCH: 2: this program was compiled for sm_90a, but the device is sm_80
//
// RUN: env LD_LIBRARY_PATH=%t MOEFUSE_NVRTC=%t/libcuda.so.1 %t/launch \
// RUN:   | FileCheck %s --check-prefix=NVRTC --implicit-check-not='<<<'
// NVRTC: 2: {{.*}}libcuda.so.1 is not NVRTC

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>

#define SHAPE "arch=sm_90a groups=2 depth=64 width=512 "

/// Nothing reads it.
static _Alignas(256) char memory[512];

static moefuse_rt_tensor matrix(int64_t rows, int64_t columns) {
  return (moefuse_rt_tensor){memory, {rows, columns}, {columns, 1}};
}

static moefuse_rt_tensor weight(void *data) {
  return (moefuse_rt_tensor){data, {2, 512, 64}, {512 * 64, 64, 1}};
}

static void launch(moefuse_rt_kernel *kernel, const moefuse_rt_tensor *operands,
                   int64_t rows) {
  int status = moefuse_rt_launch(kernel, operands, rows, memory, NULL);
  printf("%d: %s\n", status, status ? moefuse_rt_last_error() : "ok");
}

static moefuse_rt_kernel linear = {
    1, "kind=linear " SHAPE "products=xw+kept inputs=each:bf16", ""};

static void launchLinear(moefuse_rt_tensor input, int64_t rows) {
  moefuse_rt_tensor operands[] = {matrix(3, 2), input, weight(memory),
                                  matrix(rows, 512)};
  launch(&linear, operands, rows);
}

static void testRowCounts(void) {
  // One load serves every row count, and the grid fits the device.
  //      CHECK: load
  // CHECK-NEXT: moefuse_reset<<<1, 1>>>
  // CHECK-NEXT: moefuse_linear<<<2, 384>>>
  // CHECK-NEXT: 0: ok
  launchLinear(matrix(1, 64), 1);
  // CHECK-NEXT: moefuse_reset<<<1, 1>>>
  // CHECK-NEXT: moefuse_linear<<<132, 384>>>
  // CHECK-NEXT: 0: ok
  launchLinear(matrix(1 << 30, 64), 1 << 30);
  // CHECK-NEXT: 0: ok
  launchLinear(matrix(0, 64), 0);
  // CHECK-NEXT: 1: the row count must be between 0 and 1073741824, got -1
  launchLinear(matrix(-1, 64), -1);
}

static void testBadOperands(void) {
  // CHECK-NEXT: 1: the input {{.*}} must have shape [8, 64], got [9, 64]
  launchLinear(matrix(9, 64), 8);
  // CHECK-NEXT: 1: the input {{.*}} 16 bytes, got an address at byte 2 {{.*}}
  launchLinear((moefuse_rt_tensor){memory + 2, {8, 64}, {64, 1}}, 8);
  // CHECK-NEXT: 1: the input {{.*}} 16 bytes, {{.*}} of [68, 1] elements
  launchLinear((moefuse_rt_tensor){memory, {8, 64}, {68, 1}}, 8);
  // CHECK-NEXT: 1: the input {{.*}} contiguous rows, got strides [1, 8]
  launchLinear((moefuse_rt_tensor){memory, {8, 64}, {1, 8}}, 8);
  // CHECK-NEXT: 1: the input {{.*}} has a null or misaligned address
  launchLinear((moefuse_rt_tensor){NULL, {8, 64}, {64, 1}}, 8);
}

static void testBadKernels(void) {
  // CHECK-NEXT: 2: this program needs version 99 of the runtime's ABI{{.*}}
  launch(&(moefuse_rt_kernel){99, linear.spec, ""}, NULL, 0);
  // CHECK-NEXT: 1: invalid field 'colour=red' in a kernel spec
  launch(&(moefuse_rt_kernel){1, "kind=groups colour=red", ""}, NULL, 0);
  // CHECK-NEXT: 1: no kernel implements {{.*}} between 1 and 65536, got 70000
  launch(&(moefuse_rt_kernel){1, "kind=groups groups=70000", ""}, NULL, 0);
}

static void testAddends(void) {
  moefuse_rt_kernel wgrad = {
      1, "kind=wgrad " SHAPE "results=each:f32 accumulates=true", ""};
  moefuse_rt_tensor operands[] = {matrix(3, 2), matrix(8, 512), matrix(8, 64),
                                  weight(memory), weight(memory)};
  // In place.
  // CHECK-NEXT: load
  // CHECK-NEXT: moefuse_reset<<<1, 1>>>
  // CHECK-NEXT: moefuse_wgrad<<<8, 384>>>
  // CHECK-NEXT: 0: ok
  launch(&wgrad, operands, 8);

  // CHECK-NEXT: copy 262144
  // CHECK-NEXT: moefuse_reset<<<1, 1>>>
  // CHECK-NEXT: moefuse_wgrad<<<8, 384>>>
  // CHECK-NEXT: 0: ok
  operands[3] = weight(memory + 256);
  launch(&wgrad, operands, 8);
}

int main(void) {
  testRowCounts();
  testBadOperands();
  testBadKernels();
  testAddends();
  return 0;
}

// A Hopper GEMM takes a routing, and its gathered operand by token.
//
// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t
// RUN: clang -shared -fPIC %S/Inputs/printing-driver.c -o %t/libcuda.so.1
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t/launch
// RUN: env LD_LIBRARY_PATH=%t %t/launch | FileCheck %s --match-full-lines

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>

#define SHAPE "arch=sm_90a groups=2 depth=64 width=128 top_k=4 "

/// Nothing reads it.
static _Alignas(256) char memory[256];

static moefuse_rt_tensor strided(int64_t rows, int64_t columns,
                                 int64_t stride) {
  return (moefuse_rt_tensor){memory, {rows, columns}, {stride, 1}};
}

static moefuse_rt_tensor matrix(int64_t rows, int64_t columns) {
  return strided(rows, columns, columns);
}

static const moefuse_rt_tensor weight = {
    memory, {2, 128, 64}, {128 * 64, 64, 1}};

static void launch(moefuse_rt_kernel *kernel, const moefuse_rt_tensor *operands,
                   int64_t rows) {
  int status = moefuse_rt_launch(kernel, operands, rows, memory, NULL);
  printf("%d: %s\n", status, status ? moefuse_rt_last_error() : "ok");
}

static void launchLinear(moefuse_rt_tensor routing, moefuse_rt_tensor input,
                         int64_t rows) {
  static moefuse_rt_kernel linear = {
      1,
      "kind=linear " SHAPE "gathered=input products=xw+kept inputs=each:bf16",
      ""};
  moefuse_rt_tensor operands[] = {matrix(3, 2), routing, input, weight,
                                  matrix(rows, 128)};
  launch(&linear, operands, rows);
}

static void launchWgrad(int64_t gradientRows, int64_t inputRows,
                        int64_t tokens) {
  static moefuse_rt_kernel wgrad = {
      1, "kind=wgrad " SHAPE "gathered=gradient results=each:f32", ""};
  moefuse_rt_tensor operands[] = {matrix(3, 2), matrix(tokens, 8),
                                  matrix(gradientRows, 128),
                                  matrix(inputRows, 64), weight};
  launch(&wgrad, operands, 4 * tokens);
}

int main(void) {
  //      CHECK: moefuse_linear<<<{{.*}}>>>
  // CHECK-NEXT: 0: ok
  launchLinear(matrix(3, 8), matrix(3, 64), 12);
  // CHECK-NEXT: 0: ok
  launchLinear(matrix(0, 8), matrix(0, 64), 0);
  // CHECK-NEXT: 1: the input {{.*}} must have shape [3, 64], got [12, 64]
  launchLinear(matrix(3, 8), matrix(12, 64), 12);
  // CHECK-NEXT: 1: {{.*}} less than 4 GiB apart, got 4294967296 bytes
  launchLinear(matrix(3, 8), strided(3, 64, 1ll << 31), 12);
  //      CHECK: moefuse_linear<<<{{.*}}>>>
  // CHECK-NEXT: 0: ok
  launchLinear(matrix(3, 8), strided(3, 64, (1ll << 31) - 8), 12);
  // CHECK-NEXT: 1: the routing {{.*}} must be contiguous
  launchLinear(strided(3, 8, 16), matrix(3, 64), 12);
  // CHECK-NEXT: 1: the routing {{.*}}, got 13{{.*}}
  launchLinear(matrix(3, 8), matrix(3, 64), 13);

  //      CHECK: moefuse_wgrad<<<{{.*}}>>>
  // CHECK-NEXT: 0: ok
  launchWgrad(3, 12, 3);
  // CHECK-NEXT: 1: the output's gradient {{.*}} [3, 128], got [12, 128]
  launchWgrad(12, 3, 3);
  // With no tokens it still writes zeros.
  //      CHECK: moefuse_wgrad<<<{{.*}}>>>
  // CHECK-NEXT: 0: ok
  launchWgrad(0, 0, 0);
  return 0;
}

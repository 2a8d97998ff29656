// What the routing kernels and masked groups launch, and which operands they
// refuse. The driver is a mock.
//
// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t
// RUN: clang -shared -fPIC %S/Inputs/printing-driver.c -o %t/libcuda.so.1
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t/routing
// RUN: env LD_LIBRARY_PATH=%t %t/routing | FileCheck %s --match-full-lines

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>

/// Nothing reads it.
static _Alignas(256) char memory[256];

static moefuse_rt_tensor matrix(int64_t rows, int64_t columns) {
  return (moefuse_rt_tensor){memory, {rows, columns}, {columns, 1}};
}

static void launch(const char *spec, const char *region,
                   const moefuse_rt_tensor *operands, int64_t rows,
                   void *scratch) {
  moefuse_rt_kernel kernel = {1, spec, region};
  int status = moefuse_rt_launch(&kernel, operands, rows, scratch, NULL);
  printf("%d: %s\n", status, status ? moefuse_rt_last_error() : "ok");
}

static void route(int64_t tokens, void *scratch) {
  moefuse_rt_tensor operands[] = {matrix(tokens, 8), matrix(129, 2),
                                  matrix(tokens, 16)};
  launch("kind=route arch=sm_90a groups=128 type=i64 top_k=8", "", operands,
         tokens * 8, scratch);
}

static void testRoute(void) {
  // Without tokens there are still groups to write.
  //      CHECK: load
  // CHECK-NEXT: moefuse_route<<<1, 256>>>
  // CHECK-NEXT: 0: ok
  route(0, NULL);
  // CHECK-NEXT: moefuse_route<<<4, 256>>>
  // CHECK-NEXT: 0: ok
  route(128, NULL);
  // The scratch has counts for 128 chunks.
  // CHECK-NEXT: moefuse_count<<<128, 256>>>
  // CHECK-NEXT: moefuse_route<<<128, 256>>>
  // CHECK-NEXT: 0: ok
  route(1 << 27, memory);
  // CHECK-NEXT: moefuse_count<<<65, 256>>>
  // CHECK-NEXT: moefuse_route<<<65, 256>>>
  // CHECK-NEXT: 0: ok
  route((1 << 15) + 1, memory);
  // CHECK-NEXT: 1: the workspace is null or misaligned
  route(1 << 15, NULL);
  // CHECK-NEXT: 1: the workspace is null or misaligned
  route(1 << 15, memory + 4);
}

static void combine(int64_t tokens, int64_t rows, int offset) {
  moefuse_rt_tensor operands[] = {matrix(tokens, 16), matrix(rows, 2048),
                                  matrix(tokens, 2048)};
  operands[2].data = memory + offset;
  launch("kind=combine arch=sm_90a top_k=8 width=2048 inputs=each:bf16", "",
         operands, rows, NULL);
}

static void testCombine(void) {
  // CHECK-NEXT: load
  // CHECK-NEXT: 0: ok
  combine(0, 0, 0);
  // A thread takes 16 bytes, or one element if a matrix is misaligned.
  // CHECK-NEXT: moefuse_combine<<<3, 256>>>
  // CHECK-NEXT: 0: ok
  combine(3, 24, 0);
  // CHECK-NEXT: moefuse_combine<<<24, 256>>>
  // CHECK-NEXT: 0: ok
  combine(3, 24, 2);
  // CHECK-NEXT: 1: the routing {{.*}} 8 rows for each token, got 25 rows
  combine(3, 25, 0);
}

static void testQuantizedGather(void) {
  // Scales of all rows are copied even without tokens.
  // CHECK-NEXT: load
  // CHECK-NEXT: moefuse_gather<<<1, 256>>>
  // CHECK-NEXT: 0: ok
  moefuse_rt_tensor operands[] = {matrix(0, 4), matrix(0, 64), matrix(1, 1),
                                  matrix(0, 64), matrix(1, 1)};
  launch("kind=gather arch=sm_90a top_k=2 width=64 "
         "inputs=each:bf16:e4m3/allxall/rows:given",
         "", operands, 0, NULL);
}

static void activateMasked(int64_t rows) {
  moefuse_rt_tensor operands[] = {matrix(5, 2), matrix(rows, 2048),
                                  matrix(rows, 2048)};
  launch("kind=activation arch=sm_90a groups=4 gaps=true width=2048 "
         "inputs=each:bf16 results=each:bf16",
         "out[0] = in[0];", operands, rows, NULL);
}

static void testGaps(void) {
  // The grid does not grow with the buffer.
  // CHECK-NEXT: load
  // CHECK-NEXT: moefuse_activation<<<2048, 256>>>
  // CHECK-NEXT: 0: ok
  activateMasked(1 << 20);
  // CHECK-NEXT: 1: the groups {{.*}} must be a multiple of 4, got 6
  activateMasked(6);
}

int main(void) {
  testRoute();
  testCombine();
  testQuantizedGather();
  testGaps();
  return 0;
}

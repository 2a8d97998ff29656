// Calls @f of memory.mlir once, and then again with each allocation failing.

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>

int32_t moefuse_f(const moefuse_rt_tensor *, void *, void *);
void *__real_malloc(size_t);
void __real_free(void *);

static int calls, failingCall, held, mostHeld;

void *__wrap_malloc(size_t bytes) {
  if (++calls == failingCall)
    return NULL;
  if (++held > mostHeld)
    mostHeld = held;
  return __real_malloc(bytes);
}

void __wrap_free(void *buffer) {
  --held;
  __real_free(buffer);
}

int main(void) {
  int32_t sizes[] = {1, 3};
  float x[4 * 8] = {0}, w[2 * 8 * 8] = {0}, y[4 * 8];
  moefuse_rt_tensor tensors[] = {{sizes, {2}, {1}},
                                 {x, {4, 8}, {8, 1}},
                                 {w, {2, 8, 8}, {64, 8, 1}},
                                 {y, {4, 8}, {8, 1}}};
  int32_t status = moefuse_f(tensors, NULL, NULL);
  printf("status %d: %d allocations, at most %d held, %d left\n", status, calls,
         mostHeld, held);

  int reported = 0;
  for (failingCall = calls; failingCall > 0; --failingCall) {
    calls = 0;
    reported += moefuse_f(tensors, NULL, NULL) == MOEFUSE_RT_FAILED;
  }
  printf("%d failures reported, %d left\n", reported, held);
}

// A library that holds an object is called by several threads at once, and may
// be unloaded. The runtime stays, and so does the kernel that it has loaded.
//
// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: clang -shared -fPIC %S/../Runtime/Inputs/printing-driver.c \
// RUN:   -o libcuda.so.1
// RUN: moe-compile %S/Inputs/linear.mlir --target=compute_80 -o linear.o
// RUN: clang -shared linear.o -L%lib -Wl,-rpath,%lib -lmoefuse_rt \
// RUN:   -o liblinear.so
// RUN: clang -std=c11 -Wall -Werror -pthread %s -I%include -o main
// RUN: env LD_LIBRARY_PATH=%t MOEFUSE_NVRTC=%t/none ./main > log
// RUN: grep 'load PTX' log | count 1
// RUN: grep 'moefuse_linear<<<' log | count 8

#include "Inputs/tensors.h"

#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>

enum { kThreads = 4 };

static void *call(void *entry) {
  // Nothing reads it.
  static _Alignas(256) char memory[512];
  const moefuse_rt_tensor tensors[] = {
      matrix(memory, 1, 64), stack(memory, 2, 64, 64), matrix(memory, 3, 2),
      matrix(memory + 256, 1, 64)};
  assert(((moefuse_rt_entry)entry)(tensors, memory, NULL) == MOEFUSE_RT_OK);
  return NULL;
}

int main(void) {
  for (int round = 0; round < 2; ++round) {
    void *library = dlopen("liblinear.so", RTLD_NOW);
    assert(library);
    pthread_t threads[kThreads];
    for (int i = 0; i < kThreads; ++i)
      pthread_create(&threads[i], NULL, call, dlsym(library, "moefuse_linear"));
    for (int i = 0; i < kThreads; ++i)
      pthread_join(threads[i], NULL);
    dlclose(library);
    assert(!dlopen("liblinear.so", RTLD_NOW | RTLD_NOLOAD));
  }
}

// Runs the example's layer against a mock driver, without NVRTC or a cache.
//
// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: clang -shared -fPIC %S/Inputs/saving-driver.c -o libcuda.so.1
// RUN: moe-compile %examples/aot/layer.mlir --target=sm_90a --strict -o layer.o
// RUN: clang -std=c11 -Wall -Werror -c %s -I%include -I. -o main.o
// DEFINE: %{link} = clang main.o -L%lib -Wl,-rpath,%lib -lmoefuse_rt -o main
// DEFINE: %{run} = env LD_LIBRARY_PATH=%t MOEFUSE_NVRTC=%t/none \
// DEFINE:   MOEFUSE_CACHE_DIR=%t/cache
//
// RUN: %{link} layer.o
// RUN: %{run} ./main | FileCheck %s --match-full-lines
// RUN: %python %S/Inputs/images.py compare layer.o *.cubin
// RUN: not test -e cache
//
// RUN: %{run} MOCK_MAJOR=8 ./main | FileCheck %s --check-prefix=ARCH \
// RUN:   --implicit-check-not=load --implicit-check-not='<<<'
// ARCH: 2: this program was compiled for sm_90a, but the device is sm_80
//
// If one kernel has other headers or another source, none is run, even where
// NVRTC could compile it again.
// DEFINE: %{refused} = env LD_LIBRARY_PATH=%t ./main | FileCheck %s \
// DEFINE:   --check-prefix=OTHER --implicit-check-not="{{load|<<<}}"
// RUN: %python %S/Inputs/images.py alter layer.o 'headers ' other.o
// RUN: %{link} other.o
// RUN: %{refused}
// RUN: %python %S/Inputs/images.py alter layer.o 'kWidth = ' other.o
// RUN: %{link} other.o
// RUN: %{refused}
// OTHER:      -1: this object's kernels, from moefuse {{[0-9.]+}}, are not
// OTHER-SAME: use the libmoefuse_rt.so of the moe-compile that made it
// OTHER-NEXT: 2: this object's kernels

#include "Inputs/tensors.h"
#include "layer.h"

/// Nothing reads it.
static _Alignas(256) char memory[512];

static void run(int64_t tokens, int64_t hidden, char *x) {
  moefuse_rt_tensor tensors[MOEFUSE_LAYER_NUM_TENSORS] = {
      [MOEFUSE_LAYER_TENSOR_X] = matrix(x, tokens, hidden),
      [MOEFUSE_LAYER_TENSOR_W1] = stack(memory, 4, 128, 128),
      [MOEFUSE_LAYER_TENSOR_W2] = stack(memory, 4, 128, 64),
      [MOEFUSE_LAYER_TENSOR_IDS] = matrix(memory, tokens, 2),
      [MOEFUSE_LAYER_TENSOR_WEIGHTS] = matrix(memory, tokens, 2),
      [MOEFUSE_LAYER_TENSOR_OUT] = matrix(memory + 256, tokens, 128)};
  int64_t bytes = moefuse_layer_workspace_size(tensors);
  if (bytes < 0)
    report(bytes);
  report(moefuse_layer(tensors, memory, NULL));
}

int main(void) {
  //      CHECK: moefuse_decode<<<{{.*}}>>>
  // CHECK-NEXT: load
  // CHECK-NEXT: moefuse_decode<<<{{.*}}>>>
  //      CHECK: 0: ok
  run(3, 128, memory);
  //      CHECK: moefuse_linear<<<{{.*}}>>>
  // CHECK-NEXT: load
  //      CHECK: moefuse_linear<<<{{.*}}>>>
  //      CHECK: 0: ok
  run(500, 128, memory);
  // CHECK-NEXT: -1: 'x' must have shape [500, 128], but has shape [500, 64]
  // CHECK-NEXT: 1: 'x' must have shape [500, 128], but has shape [500, 64]
  run(500, 64, memory);
  // CHECK-NOT: load
  //     CHECK: 1: {{.*}}16 bytes{{.*}}
  run(500, 128, memory + 2);
}

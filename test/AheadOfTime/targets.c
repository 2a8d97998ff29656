// One program holds the same function for the CPU, as PTX, and on cuDNN.
//
// REQUIRES: build-tree, cudnn-headers
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: clang -shared -fPIC %S/../Runtime/Inputs/printing-driver.c \
// RUN:   -o libcuda.so.1
// RUN: clang -shared -fPIC %S/../Runtime/Inputs/printing-cudnn.c -o cudnn.so
// DEFINE: %{compile} = moe-compile %S/Inputs/linear.mlir
// RUN: %{compile} --target=cpu -o cpu.o
// RUN: %{compile} --target=compute_80 --prefix=ptx_ -o ptx.o
// DEFINE: %{cudnn} = %{compile} --target=sm_90a --backend=cudnn --prefix=cudnn_
// RUN: %{cudnn} -o cudnn.o
// RUN: clang -std=c11 -Wall -Werror %s cpu.o ptx.o cudnn.o -I%include -I. \
// RUN:   -L%lib -Wl,-rpath,%lib -lmoefuse_rt -lm -o main
// RUN: env LD_LIBRARY_PATH=%t MOEFUSE_NVRTC=%t/none MOEFUSE_CUDNN=%t/cudnn.so \
// RUN:   MOEFUSE_CACHE_DIR=%t/none ./main | FileCheck %s --match-full-lines
//
// Cubins that are compiled afresh make the same object.
// RUN: env MOEFUSE_CACHE_DIR=%t/empty %{cudnn} -o again.o
// RUN: cmp cudnn.o again.o

#include "Inputs/tensors.h"
#include "cpu.h"
#include "cudnn.h"
#include "ptx.h"

static _Float16 x[64], w[2][64][64], y[64];

int main(void) {
  int32_t groups[] = {0, 0, 0, 1, 1, 0};
  moefuse_rt_tensor tensors[] = {matrix(x, 1, 64), stack(w, 2, 64, 64),
                                 matrix(groups, 3, 2), matrix(y, 1, 64)};
  x[7] = 3;
  w[1][5][7] = 0.5;
  //      CHECK: 0: ok
  // CHECK-NEXT: 0 1.5
  report(moefuse_linear(tensors, NULL, NULL));
  printf("%g %g\n", (double)y[4], (double)y[5]);

  // The mocks take small addresses to be the device's.
  void *workspace = (void *)0x100000;
  for (uintptr_t index = 0; index < MOEFUSE_LINEAR_NUM_TENSORS; ++index)
    tensors[index].data = (void *)(0x10000 * (index + 1));

  // CHECK-NEXT: load PTX
  //      CHECK: moefuse_linear<<<{{.*}}>>>
  // CHECK-NEXT: 0: ok
  report(moefuse_ptx_linear(tensors, workspace, NULL));

  // CHECK-NEXT: load
  //      CHECK: moefuse_prepare<<<{{.*}}>>>
  //      CHECK: moefuse_finish<<<{{.*}}>>>
  // CHECK-NEXT: 0: ok
  report(moefuse_cudnn_linear(tensors, workspace, NULL));

  // CHECK-NEXT: 1: the workspace must be {{.*}}, but its address is 0x0
  report(moefuse_cudnn_linear(tensors, NULL, NULL));
}

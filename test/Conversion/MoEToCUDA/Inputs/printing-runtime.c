// Calls @f of launch-to-llvm.mlir with made-up addresses, and prints its
// launches. Arguments: the row count, and the status that launches return.

#include "moefuse/Runtime/ABI.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int32_t moefuse_f(const moefuse_rt_tensor *, void *, void *);
int64_t moefuse_f_workspace_size(const moefuse_rt_tensor *);

static int32_t launchStatus;

int32_t moefuse_rt_launch(moefuse_rt_kernel *kernel,
                          const moefuse_rt_tensor *operands, int64_t rows,
                          void *scratch, void *stream) {
  if (kernel->state)
    abort();
  kernel->state = kernel;

  printf("launch '%s' '%s' abi %d rows %" PRId64, kernel->spec, kernel->region,
         kernel->abi_version, rows);
  if (scratch)
    printf(" scratch %zu", (size_t)scratch);
  else
    printf(" scratch none");
  printf(" stream %zu\n", (size_t)stream);

  int count = strstr(kernel->spec, "kind=groups") ? 2 : 3;
  for (const moefuse_rt_tensor *t = operands; t < operands + count; ++t)
    printf("%zu sizes %" PRId64 " %" PRId64 " strides %" PRId64 " %" PRId64
           "\n",
           (size_t)t->data, t->sizes[0], t->sizes[1], t->strides[0],
           t->strides[1]);
  return launchStatus;
}

int main(int argc, char **argv) {
  launchStatus = atoi(argv[2]);
  moefuse_rt_tensor tensors[] = {{(void *)4096, {4}, {1}},
                                 {(void *)8192, {atoll(argv[1]), 72}, {80, 1}}};
  printf("workspace %" PRId64 "\n", moefuse_f_workspace_size(tensors));
  printf("status %d\n", moefuse_f(tensors, (void *)65536, (void *)77));
}

#include <moefuse/CAPI/Compiler.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char kSource[] =
    "func.func @f(%x: tensor<?x2xf32>, %w: tensor<2x1x2xf32>,\n"
    "    %sizes: tensor<2xi32>) -> tensor<?x1xf32> {\n"
    "  %g = moe.groups sizes %sizes : tensor<2xi32>\n"
    "  %y = moe.grouped_linear %x, %w by %g\n"
    "      : tensor<?x2xf32>, tensor<2x1x2xf32> -> tensor<?x1xf32>\n"
    "  return %y : tensor<?x1xf32>\n"
    "}\n";

static void check(int32_t status) {
  if (status == MOEFUSE_RT_OK)
    return;
  fprintf(stderr, "%s\n", moefuse_last_error());
  exit(1);
}

int main(void) {
  float x[] = {1, 2, 3, 4, 5, 6}, w[] = {1, 10, 100, 1000}, y[3];
  int32_t sizes[] = {1, 2};
  moefuse_rt_tensor tensors[] = {{x, {3, 2}, {2, 1}},
                                 {w, {2, 1, 2}, {2, 2, 1}},
                                 {sizes, {2}, {1}},
                                 {y, {3, 1}, {1, 1}}};

  moefuse_program *program;
  int64_t bytes;
  check(moefuse_compile(kSource, strlen(kSource), "target=cpu", &program));
  check(moefuse_program_workspace_size(program, 0, tensors, &bytes));
  void *workspace = aligned_alloc(MOEFUSE_RT_WORKSPACE_ALIGNMENT, bytes);
  check(moefuse_program_run(program, 0, tensors, workspace, 0, NULL));
  free(workspace);
  moefuse_program_destroy(program);

  printf("%g %g %g\n", y[0], y[1], y[2]);
  // The compiler's target brings the runtime's symbols too.
  return moefuse_rt_check_deferred();
}

// What the tests that run one program on the CPU share.

#ifndef MOEFUSE_TEST_TOOLS_INPUTS_PROGRAM_H
#define MOEFUSE_TEST_TOOLS_INPUTS_PROGRAM_H

#include "moefuse/CAPI/Compiler.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

static moefuse_program *program;

static inline void compile(const char *source) {
  assert(!moefuse_compile(source, strlen(source), "target=cpu", &program));
}

/// Also a vector, or a stack of `rows` matrices with one column.
static inline moefuse_rt_tensor matrix(void *data, int64_t rows,
                                       int64_t columns) {
  return (moefuse_rt_tensor){data, {rows, columns, 1}, {columns, 1, 1}};
}

/// Prints the refusal, if there is one.
static inline int run(int32_t function, const moefuse_rt_tensor *tensors) {
  if (!moefuse_program_run(program, function, tensors, NULL, 0, NULL))
    return 1;
  puts(moefuse_last_error());
  return 0;
}

#define PRINT(ARRAY)                                                           \
  do {                                                                         \
    printf(#ARRAY);                                                            \
    for (size_t i = 0; i < sizeof ARRAY / sizeof *ARRAY; ++i)                  \
      printf(" %g", (double)ARRAY[i]);                                         \
    puts(".");                                                                 \
  } while (0)

#endif // MOEFUSE_TEST_TOOLS_INPUTS_PROGRAM_H

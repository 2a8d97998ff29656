// Makes contiguous tensors, and prints what calls return.

#include <moefuse/Runtime/ABI.h>

#include <stdio.h>

static inline moefuse_rt_tensor vector(void *data, int64_t size) {
  return (moefuse_rt_tensor){data, {size}, {1}};
}

static inline moefuse_rt_tensor matrix(void *data, int64_t rows,
                                       int64_t columns) {
  return (moefuse_rt_tensor){data, {rows, columns}, {columns, 1}};
}

static inline moefuse_rt_tensor stack(void *data, int64_t count, int64_t rows,
                                      int64_t columns) {
  return (moefuse_rt_tensor){
      data, {count, rows, columns}, {rows * columns, columns, 1}};
}

static inline void report(int64_t outcome) {
  printf("%lld: %s\n", (long long)outcome,
         outcome ? moefuse_rt_last_error() : "ok");
}

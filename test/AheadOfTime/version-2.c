// An object of version 2, written out by hand. Later runtimes must still pass
// this test, unchanged.
//
// REQUIRES: build-tree
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t
// RUN: %t | FileCheck %s --match-full-lines

#include "Inputs/tensors.h"

#include <string.h>

// A tensor is its name, element size and shape; the source, factor, offset,
// divisor and largest factor of its rows; the argument that it may be; and
// whether it is per expert, a routing, freely strided and contiguous.
static const char kManifest[] = "5 0.1.0"
                                "1 1 f0 5 6 "
                                "1 x4 2 -1 2 0 1 0 1 2 -1 0 0 0 0 "
                                "1 s4 2 -1 2 0 2 3 4 1 -1 0 0 1 0 "
                                "1 g4 2 3 2 -1 1 0 1 1 -1 0 0 0 1 "
                                "1 r4 2 -1 2 0 1 0 1 1 -1 0 1 0 1 "
                                "1 w2 3 2 1 2 -1 1 0 1 1 -1 1 0 0 0 "
                                "1 y4 2 -1 2 0 1 0 1 1 0 0 0 0 0 "
                                "1 2 1 0 1 2 "
                                "0 ";

static int64_t measure(const moefuse_rt_tensor *tensors) { return 0; }

static int32_t enter(const moefuse_rt_tensor *tensors, void *workspace,
                     void *stream) {
  printf("entered on stream %zu\n", (size_t)stream);
  return MOEFUSE_RT_OK;
}

static moefuse_rt_object object = {2, kManifest, sizeof(kManifest) - 1};
static moefuse_rt_tensor tensors[6];

/// Calls, and then makes the tensors valid again.
static void call(moefuse_rt_object *callee) {
  if (callee)
    report(moefuse_rt_object_call(callee, 0, measure, enter, tensors, NULL,
                                  (void *)77));
  static float x[4], s[2];
  static int32_t groups[] = {0, 1, 1, 1, 2, 0}, routing[] = {1, 1, 0, 0};
  static void *experts[] = {s, s + 1};
  const moefuse_rt_tensor valid[] = {
      matrix(x, 2, 2),         {s, {1, 2}},
      matrix(groups, 3, 2),    matrix(routing, 2, 2),
      stack(experts, 2, 1, 2), matrix(x, 2, 2)};
  memcpy(tensors, valid, sizeof(valid));
}

int main(void) {
  call(NULL);
  //      CHECK: entered on stream 77
  // CHECK-NEXT: 0: ok
  call(&object);

  // CHECK-NEXT: 1: 'x' must have 0 to 536870912 rows, {{.*}}, but has -1
  tensors[0].sizes[0] = -1;
  call(&object);
  // CHECK-NEXT: 1: 's' must have shape [5, 2], {{.*}}, but has shape [1, 2]
  tensors[0].sizes[0] = 9;
  call(&object);
  // CHECK-NEXT: 1: 'x' must have a last stride of 1, {{.*}}
  tensors[0].strides[1] = 0;
  call(&object);
  // CHECK-NEXT: 1: 'g' must have no gaps between its rows, {{.*}}
  tensors[2].strides[0] = 4;
  call(&object);
  // CHECK-NEXT: 1: entry 0 of 'g' must {{.*}} a length of 0 to 1, {{.*}}
  tensors[2].data = (int32_t[]){0, 2, 2, 0, 2, 0};
  call(&object);
  // CHECK-NEXT: 1: row 0 of 'r' must have a slot from -1 to 1, but has 5
  tensors[3].data = (int32_t[]){5, 1, 0, 0};
  call(&object);
  // CHECK-NEXT: 1: expert 1 of 'w' must {{.*}} multiple of 2, but has 0x0
  tensors[4].data = (void *[]){tensors, NULL};
  call(&object);
  // CHECK-NEXT: 1: 'y' must have memory of its own, but starts where 's' does
  tensors[5].data = tensors[1].data;
  call(&object);
  // CHECK-NEXT: -1: 'tensors' must not be null
  report(moefuse_rt_object_workspace_size(&object, 0, measure, NULL));

  // CHECK-NEXT: 2: this program needs version 99 of the runtime's ABI{{.*}}
  call(&(moefuse_rt_object){99, kManifest, object.size});
  // CHECK-NEXT: 3: an object from moe-compile has a damaged manifest
  call(&(moefuse_rt_object){2, kManifest, object.size - 1});
  // CHECK-NEXT: 3: an object from moe-compile has a damaged manifest
  call(&(moefuse_rt_object){2, "99 0.1.0", 8});

  // Even a spec that is no longer known leads to the same advice.
  static const char kOther[] = "5 0.1.00 1 8 kind=new0 0 0 0 ";
  // CHECK-NEXT: 2: this object's kernels, from moefuse 0.1.0, are not {{.*}}
  call(&(moefuse_rt_object){2, kOther, sizeof(kOther) - 1});
}

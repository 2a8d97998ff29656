// REQUIRES: build-tree
// RUN: rm -rf %t && mkdir %t
// RUN: clang -shared -fPIC %S/Inputs/printing-driver.c -o %t/libcuda.so.1
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t/portable
// DEFINE: %{run} = env LD_LIBRARY_PATH=%t MOCK_PRINTS_CONFIG=1
// RUN: %{run} %t/portable | FileCheck %s --match-full-lines
//
// Only a kernel that can wait for its predecessor may start early, whatever the
// device.
// RUN: %{run} %t/portable sm_90 compute_80 sm_80 sm_100 sm_75 \
// RUN:   | FileCheck %s --check-prefix=HOPPER
//      HOPPER: moefuse_groups<<<1, 256>>> 0 bytes, 1 attributes
// HOPPER-NEXT: 0: ok
// HOPPER-NEXT: load PTX
// HOPPER-NEXT: moefuse_groups<<<1, 256>>> 0 bytes, 0 attributes
// HOPPER-NEXT: 0: ok
// HOPPER-NEXT: 2: this program was compiled for sm_80, but the device is sm_90a
// HOPPER-NEXT: 2: {{.*}} for sm_100, but the device is sm_90a
// HOPPER-NEXT: 1: {{.*}} the architecture must be one of compute_80, sm_80,
//
// Ada could run an A100's code, but lacks its shared memory.
// RUN: %{run} MOCK_MAJOR=8 MOCK_MINOR=9 %t/portable sm_86 sm_80 \
// RUN:   | FileCheck %s --check-prefix=ADA
//      ADA: moefuse_groups<<<1, 256>>> 0 bytes, 0 attributes
// ADA-NEXT: 0: ok
// ADA-NEXT: 2: this program was compiled for sm_80, but the device is sm_89
//
// RUN: %{run} MOCK_MAJOR=20 %t/portable compute_80 sm_120 \
// RUN:   | FileCheck %s --check-prefix=FUTURE
//      FUTURE: 0: ok
// FUTURE-NEXT: 2: {{.*}} for sm_120, but the device is compute_80
//
// RUN: %{run} MOCK_MAJOR=7 MOCK_MINOR=5 %t/portable compute_80 \
// RUN:   | FileCheck %s --check-prefix=TURING
// TURING: 2: this program was compiled for compute_80, but the device is sm_75

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>

#define SHAPE "arch=compute_80 backend=portable groups=2 depth=7 width=300 "
#define LINEAR "kind=linear " SHAPE "products=xw+kept inputs=each:bf16 "

/// Nothing reads it.
static _Alignas(256) char memory[512];

static const moefuse_rt_tensor kGroups = {memory, {3, 2}, {2, 1}};

/// Neither its address nor its stride is a multiple of 16 bytes.
static moefuse_rt_tensor matrix(int64_t rows, int64_t columns) {
  return (moefuse_rt_tensor){memory + 2, {rows, columns}, {columns, 1}};
}

static moefuse_rt_tensor weight(void *data) {
  return (moefuse_rt_tensor){data, {2, 300, 7}, {300 * 7, 7, 1}};
}

static void launch(moefuse_rt_kernel kernel, const moefuse_rt_tensor *operands,
                   int64_t rows) {
  int status = moefuse_rt_launch(&kernel, operands, rows, memory, NULL);
  printf("%d: %s\n", status, status ? moefuse_rt_last_error() : "ok");
}

static void launchLinear(char *secondExpert, int64_t rows) {
  char *experts[] = {memory, secondExpert};
  moefuse_rt_tensor operands[] = {
      kGroups, matrix(rows, 7), weight(experts), {memory, {rows}, {1}}};
  launch((moefuse_rt_kernel){1,
                             "kind=linear " SHAPE "per_expert=true products=xw "
                             "inputs=each:bf16 results=row:f32",
                             "out[0] = in[0];"},
         operands, rows);
}

static void testLinear(void) {
  //      CHECK: load PTX
  // CHECK-NEXT: moefuse_reset<<<1, 1>>> 0 bytes, 0 attributes
  // CHECK-NEXT: moefuse_linear<<<3, 128>>> 49168 bytes, 0 attributes
  // CHECK-NEXT: moefuse_row_sums<<<1, 256>>> 0 bytes, 0 attributes
  // CHECK-NEXT: 0: ok
  launchLinear(memory + 6, 1);
  // Two blocks stay on each SM.
  // CHECK-NEXT: moefuse_reset{{.*}}
  // CHECK-NEXT: moefuse_linear<<<264, 128>>> {{.*}}
  // CHECK-NEXT: moefuse_row_sums<<<4194304, 256>>> {{.*}}
  // CHECK-NEXT: 0: ok
  launchLinear(memory, 1 << 30);
  // CHECK-NEXT: 0: ok
  launchLinear(memory, 0);
  // CHECK-NEXT: 1: the weight {{.*}} multiple of 2 bytes {{.*}} for expert 1
  launchLinear(memory + 5, 1);
}

static void testWgrad(void) {
  // With no rows it must still run, to write zeros.
  // CHECK-NEXT: load PTX
  // CHECK-NEXT: moefuse_reset{{.*}}
  // CHECK-NEXT: moefuse_wgrad<<<6, 128>>> {{.*}}
  // CHECK-NEXT: 0: ok
  moefuse_rt_tensor operands[] = {kGroups, matrix(0, 300), matrix(0, 7),
                                  weight(memory + 2)};
  launch((moefuse_rt_kernel){1, "kind=wgrad " SHAPE "results=each:bf16", ""},
         operands, 0);
}

static void decline(const char *spec) {
  launch((moefuse_rt_kernel){1, spec, ""}, NULL, 0);
}

static void testLimits(void) {
  // CHECK-NEXT: 1: {{.*}}: a portable wgrad does not sum a bias's gradient
  decline("kind=wgrad " SHAPE "results=each:bf16,column:bf16");
  // CHECK-NEXT: 1: {{.*}}: a wgrad's quantized operands must be token-major
  decline("kind=wgrad " SHAPE "results=each:bf16 "
          "formats=e4m3/allx1/rows,e4m3/allx1/tokens");
  // CHECK-NEXT: 1: {{.*}} 128x256-cooperative-1, got 128x128-pingpong-2
  decline("kind=wgrad " SHAPE "results=each:bf16 tiling=128x128-pingpong-2");
  // CHECK-NEXT: 1: {{.*}}: a portable epilogue does not quantize
  decline("kind=linear " SHAPE "products=xw inputs=each:bf16 "
          "results=each:bf16:e4m3/1x128/rows:computed");
  // CHECK-NEXT: 1: {{.*}} weight's contracted axis must be contiguous
  decline("kind=linear " SHAPE "products=xw+kept inputs=each:bf16 "
          "formats=e4m3/1x32/rows,e4m3/1x32/columns");
  // CHECK-NEXT: 1: {{.*}}: only a stack of matrices can be column-major
  decline(LINEAR "formats=e4m3/1x32/columns,e4m3/1x32/rows");
  // CHECK-NEXT: 1: {{.*}} token-major operand has a block for each group
  decline(LINEAR "formats=e4m3/groupx1/rows,e4m3/1x32/rows");
  // CHECK-NEXT: 1: {{.*}} token-major block must have 128 rows, {{.*}} 32
  decline(LINEAR "formats=e4m3/32x1/tokens,e4m3/1x32/rows");
  // CHECK-NEXT: 1: {{.*}}: a block's extent must be {{.*}}, got 2000000000
  decline(LINEAR "formats=e4m3/1x2000000000/rows,e4m3/1x32/rows");
  // CHECK-NEXT: 1: {{.*}}: a GEMM takes two quantized operands or none
  decline(LINEAR "formats=e4m3/1x32/rows");
  // CHECK-NEXT: 1: {{.*}}: a GEMM's type must be bf16, f16 or f32, got i32
  decline(LINEAR "type=i32");
  // CHECK-NEXT: 1: {{.*}} supplies an input of its own type, f16, got bf16
  decline(LINEAR "type=f16");
  // CHECK-NEXT: 1: {{.*}}: a region's values must be bf16, f16 or f32, got e4m3
  decline(LINEAR "results=each:e4m3");
  // CHECK-NEXT: 1: {{.*}}: an epilogue reads no quantized input
  decline("kind=linear " SHAPE "products=xw results=each:bf16 "
          "inputs=each:bf16,each:bf16:e4m3/1x128/rows:given");
  // CHECK-NEXT: 1: {{.*}} leave the region must be between 1 and 16, got 17
  decline(LINEAR "results=pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,"
                 "pair:f32,pair:f32,pair:f32");
  // CHECK-NEXT: 1: {{.*}}: a weight's gradient must be bf16, f16 or f32
  decline("kind=wgrad " SHAPE "results=each:e4m3");
}

static void launchGroups(const char *architecture) {
  char spec[64];
  snprintf(spec, sizeof(spec), "kind=groups groups=2 type=i32 arch=%s",
           architecture);
  moefuse_rt_tensor operands[] = {{memory, {2}, {1}}, kGroups};
  launch((moefuse_rt_kernel){1, spec, ""}, operands, 8);
}

int main(int count, char **arguments) {
  for (int i = 1; i < count; ++i)
    launchGroups(arguments[i]);
  if (count > 1)
    return 0;
  testLinear();
  testWgrad();
  testLimits();
  return 0;
}

// Masked groups through the C API: dead rows hold NaN and are never written.
//
// REQUIRES: build-tree
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse -o %t
// RUN: %t | FileCheck %s

#include "Inputs/program.h"

#include <math.h>

static const char kSource[] =
    "!x = tensor<?x1xf32>\n"
    "!w = tensor<3x1x1xf32>\n"
    "!g = !moe.groups<3, masked>\n"
    "!row = !moe.quantized<?x1, <f8E4M3FN, block = [1, all]>>\n"
    "!all = !moe.quantized<?x1, fp8_tensor>\n"
    "!panels = !moe.quantized<?x1, fp8_tensor, token_major 3>\n"
    "func.func @plain(%x: !x, %w: !w, %counts: tensor<3xi32>)\n"
    "    -> (!g, !x, !x, tensor<?xf32>, tensor<3x1xf32>, !w) {\n"
    "  %g = moe.groups counts %counts : tensor<3xi32>\n"
    "  %y = moe.grouped_linear %x, %w by masked %g : !x, !w -> !x\n"
    "  %a:2 = moe.activation (%y) by %g : !g\n"
    "      : (!x) -> (row tensor<?xf32>, group tensor<3x1xf32>) {\n"
    "  ^bb0(%v: f32):\n"
    "    moe.yield %v, %v : f32, f32\n"
    "  }\n"
    "  %dw = moe.grouped_wgrad %y, %x by masked %g : !x, !x -> !w\n"
    "  return %g, %y, %y, %a#0, %a#1, %dw\n"
    "      : !g, !x, !x, tensor<?xf32>, tensor<3x1xf32>, !w\n"
    "}\n"
    "func.func @quantized(%x: !x, %g: !g) -> (!row, !all, !x) {\n"
    "  %r = moe.quantize %x by %g : !g : !x -> !row\n"
    "  %p = moe.quantize %x by %g : !g : !x -> !panels\n"
    "  %back = moe.relayout %p by %g : !g : !panels -> !all\n"
    "  %t = moe.quantize %x by %g : !g : !x -> !all\n"
    "  %d = moe.dequantize %t by %g : !g : !all -> !x\n"
    "  return %r, %back, %d : !row, !all, !x\n"
    "}\n";

/// Three groups of at most two rows, which have 1, 0 and 2.
static float x[] = {448, NAN, NAN, INFINITY, 896, 224};

#define SEVENS {7, 7, 7, 7, 7, 7}

static void testPlain(void) {
  float w[] = {1, 2, -0.5}, y[] = SEVENS, twin[] = SEVENS, rows[] = SEVENS;
  float sums[] = {7, 7, 7}, dw[] = {7, 7, 7};
  int32_t counts[] = {1, 0, 2}, spans[8];
  moefuse_rt_tensor tensors[] = {
      matrix(x, 6, 1),     matrix(w, 3, 1),    matrix(counts, 3, 1),
      matrix(spans, 4, 2), matrix(y, 6, 1),    matrix(twin, 6, 1),
      matrix(rows, 6, 1),  matrix(sums, 3, 1), matrix(dw, 3, 1)};
  assert(run(0, tensors));
  // CHECK: spans 0 1 2 0 4 2 6 0.
  // CHECK-NEXT: y 448 7 7 7 -448 -112.
  // CHECK-NEXT: twin 448 7 7 7 -448 -112.
  // CHECK-NEXT: rows 448 7 7 7 -448 -112.
  // CHECK-NEXT: sums 448 0 -560.
  // CHECK-NEXT: dw 200704 0 -426496.
  PRINT(spans);
  PRINT(y);
  PRINT(twin);
  PRINT(rows);
  PRINT(sums);
  PRINT(dw);

  // CHECK-NEXT: masked groups must have 0 to 2 rows, but group 1 has 3 rows
  counts[1] = 3, run(0, tensors);
  // CHECK-NEXT: but group 1 has -1 rows
  counts[1] = -1, run(0, tensors);
  // CHECK-NEXT: must be a multiple of the 3 masked groups, but 'x' makes it 5
  tensors[0].sizes[0] = tensors[4].sizes[0] = 5;
  tensors[5].sizes[0] = tensors[6].sizes[0] = 5;
  run(0, tensors);
}

static void testQuantized(void) {
  int32_t spans[] = {0, 1, 2, 0, 4, 2, 6, 0};
  uint8_t rowCodes[] = SEVENS, codes[] = SEVENS;
  float rowScales[] = SEVENS, scale[1], values[] = SEVENS;
  moefuse_rt_tensor tensors[] = {
      matrix(x, 6, 1),         matrix(spans, 4, 2), matrix(rowCodes, 6, 1),
      matrix(rowScales, 6, 1), matrix(codes, 6, 1), matrix(scale, 1, 1),
      matrix(values, 6, 1)};
  assert(run(1, tensors));
  // The code of 448 is 126, and each halving takes 8 from it.
  // CHECK-NEXT: rowCodes 126 7 7 7 126 126.
  // CHECK-NEXT: rowScales 1 7 7 7 2 0.5.
  // CHECK-NEXT: codes 118 7 7 7 126 110.
  // CHECK-NEXT: scale 2.
  // CHECK-NEXT: values 448 7 7 7 896 224.
  PRINT(rowCodes);
  PRINT(rowScales);
  PRINT(codes);
  PRINT(scale);
  PRINT(values);

  // CHECK-NEXT: entry 3 of 'g' must start at row 6 and have a length of 0 to 0
  spans[7] = 1, run(1, tensors);
  // CHECK-NEXT: entry 1 of 'g' must start at row 2 and have a length of 0 to 2,
  // CHECK-SAME: but starts at 1 and has length 0
  spans[2] = 1, run(1, tensors);
  // CHECK-NEXT: but starts at 0 and has length 3
  spans[1] = 3, run(1, tensors);
}

int main(void) {
  compile(kSource);
  testPlain();
  testQuantized();
  moefuse_program_destroy(program);
}

// Routing through the C API: what the ops compute, and what a call refuses.
//
// REQUIRES: build-tree
// RUN: clang -std=c11 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse -o %t
// RUN: %t | FileCheck %s

#include "Inputs/program.h"

#include <math.h>

static const char kSource[] =
    "!x = tensor<?x1xf32>\n"
    "!w = tensor<?x2xf32>\n"
    "!s = tensor<?xf32>\n"
    "!r = !moe.routing<2>\n"
    "!q = !moe.quantized<?x1, fp8_row>\n"
    "!h = tensor<?x1xbf16>\n"
    "func.func @scatter(%ids: tensor<?x2xi32>, %x: !x, %w: !w, %q: !q)\n"
    "    -> (!moe.groups<3>, !r, !x, !s, !q) {\n"
    "  %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<3>, !r\n"
    "  %xs = moe.gather %x by %r : !r : !x -> !x\n"
    "  %s = moe.gather %w by %r : !r : !w -> !s\n"
    "  %qs = moe.gather %q by %r : !r : !q -> !q\n"
    "  return %g, %r, %xs, %s, %qs : !moe.groups<3>, !r, !x, !s, !q\n"
    "}\n"
    "func.func @sum(%y: !x, %s: !s, %r: !r) -> (!x, !w) {\n"
    "  %o = moe.combine %y by %r : !r : !x -> !x\n"
    "  %w = moe.combine %s by %r : !r : !s -> !w\n"
    "  return %o, %w : !x, !w\n"
    "}\n"
    "func.func @two(%x: !h, %r: !r, %ids: tensor<?x3xi64>) -> (!h, !h) {\n"
    "  %a = moe.gather %x by %r : !r : !h -> !h\n"
    "  %g, %t = moe.route %ids\n"
    "      : tensor<?x3xi64> -> !moe.groups<1>, !moe.routing<3>\n"
    "  %b = moe.gather %x by %t : !moe.routing<3> : !h -> !h\n"
    "  %c = moe.combine %b by %t : !moe.routing<3> : !h -> !h\n"
    "  return %a, %c : !h, !h\n"
    "}\n"
    "func.func @fixed(%y: tensor<6x1xf32>, %r: !r) -> tensor<3x1xf32> {\n"
    "  %o = moe.combine %y by %r : !r : tensor<6x1xf32> -> tensor<3x1xf32>\n"
    "  return %o : tensor<3x1xf32>\n"
    "}\n"
    "!p = !moe.quantized<?x1, <f8E4M3FN, block = [128, 1]>, token_major 2>\n"
    "func.func @mixed(%x: !x, %g: !moe.groups<2>, %r: !r,\n"
    "    %t: !moe.routing<6>) -> (!x, !p) {\n"
    "  %xs = moe.gather %x by %r : !r : !x -> !x\n"
    "  %o = moe.combine %xs by %t : !moe.routing<6> : !x -> !x\n"
    "  %p = moe.quantize %xs by %g : !moe.groups<2> : !x -> !p\n"
    "  return %o, %p : !x, !p\n"
    "}\n";

enum { kScatter, kSum, kTwo, kFixed };

static moefuse_rt_tensor tensors[11];

static void testScatter(void) {
  // A duplicate, an empty expert, and both ways to say "elsewhere".
  int32_t ids[] = {2, 2, -1, 3, 2, 0}, spans[8], routing[12];
  float x[] = {1, NAN, 3}, w[] = {10, 11, NAN, NAN, 30, 31};
  float scale[] = {4, NAN, 6}, xs[6], s[6], scales[6];
  uint8_t code[] = {7, 8, 9}, codes[6];
  memset(xs, 0xff, sizeof xs), memset(s, 0xff, sizeof s);
  memset(codes, 0xff, sizeof codes), memset(scales, 0xff, sizeof scales);
  moefuse_rt_tensor call[] = {
      matrix(ids, 3, 2),     matrix(x, 3, 1),     matrix(w, 3, 2),
      matrix(code, 3, 1),    matrix(scale, 3, 1), matrix(spans, 4, 2),
      matrix(routing, 3, 4), matrix(xs, 6, 1),    matrix(s, 6, 1),
      matrix(codes, 6, 1),   matrix(scales, 6, 1)};
  memcpy(tensors, call, sizeof call);
  assert(run(kScatter, tensors));
  // CHECK: spans 0 1 1 0 1 3 4 2.
  // CHECK-NEXT: routing 5 1 0 2 1 -1 4 -1 -1 3 -1 0.
  // CHECK-NEXT: xs 3 1 1 3 0 0.
  // CHECK-NEXT: s 31 10 11 30 0 0.
  // CHECK-NEXT: codes 9 7 7 9 0 0.
  // CHECK-NEXT: scales 6 4 4 6 0 0.
  PRINT(spans);
  PRINT(routing);
  PRINT(xs);
  PRINT(s);
  PRINT(codes);
  PRINT(scales);

  // CHECK-NEXT: expert ids must be from -1 to 3, but slot 1 of token 2 has 4
  ids[5] = 4, run(kScatter, tensors);
  // CHECK-NEXT: but slot 0 of token 1 has -2
  ids[2] = -2, run(kScatter, tensors);
  // CHECK-NEXT: 'result2' must have shape [6, 1], for 2 rows from each of the 3
  // CHECK-SAME: tokens of 'ids', but has shape [3, 1]
  tensors[7].sizes[0] = 3, run(kScatter, tensors);

  for (int i = 0; i < 11; ++i)
    if (i != 5)
      tensors[i].sizes[0] = 0, tensors[i].data = NULL;
  assert(run(kScatter, tensors));
  // CHECK-NEXT: spans 0 0 0 0 0 0 0 0.
  PRINT(spans);
}

static void testSum(void) {
  const int32_t good[] = {5, 1, 0, 2, 1, -1, 4, -1, -1, 3, -1, 0};
  int32_t routing[12];
  float y[] = {1, 2, 4, 8, NAN, NAN}, out[3], slots[6];
  memcpy(routing, good, sizeof good);
  memset(out, 0xff, sizeof out), memset(slots, 0xff, sizeof slots);
  moefuse_rt_tensor call[] = {matrix(y, 6, 1), matrix(y, 6, 1),
                              matrix(routing, 3, 4), matrix(out, 3, 1),
                              matrix(slots, 3, 2)};
  memcpy(tensors, call, sizeof call);
  assert(run(kSum, tensors));
  // CHECK-NEXT: out 6 0 9.
  // CHECK-NEXT: slots 2 4 0 0 8 1.
  PRINT(out);
  PRINT(slots);

#define TRY(CHANGE)                                                            \
  memcpy(routing, good, sizeof good), memcpy(tensors, call, sizeof call),      \
      CHANGE, run(kSum, tensors)

  // CHECK-NEXT: 'y' must have shape [6, 1], for 2 rows from each of the 3
  TRY(tensors[0].sizes[0] = 7);
  // CHECK-NEXT: 'r' must have no gaps between its rows
  TRY(tensors[2].strides[0] = 5);
  // CHECK-NEXT: row 0 of 'r' must have a slot from -1 to 5, but has 6
  TRY(routing[0] = 6);
  // CHECK-NEXT: slot 2 of 'r' has row 0, which must have slot 2, but has 5
  TRY(routing[5] = 0);
  // CHECK-NEXT: dead rows at the end, but row 0 is dead and row 1 is not
  TRY(routing[0] = routing[11] = -1);

  memcpy(routing, good, sizeof good), memset(out, 0xff, sizeof out);
  tensors[1] = call[2], tensors[2] = call[3];
  assert(run(kFixed, tensors));
  // CHECK-NEXT: out 6 0 9.
  PRINT(out);
}

static void testTwoRoutings(void) {
  // In bf16, 1 + 2^-7. Three times that lies halfway, and rounds to even.
  uint16_t x[] = {0x3f81}, pair[2], triple[1];
  int32_t routing[] = {0, 0, -1, -1};
  int64_t ids[] = {0, 0, 0};
  moefuse_rt_tensor call[] = {matrix(x, 1, 1), matrix(routing, 1, 4),
                              matrix(ids, 1, 3), matrix(pair, 2, 1),
                              matrix(triple, 1, 1)};
  memcpy(tensors, call, sizeof call);
  assert(run(kTwo, tensors));
  assert(pair[0] == 0x3f81 && pair[1] == 0 && triple[0] == 0x4042);

  // CHECK-NEXT: but slot 2 of token 0 has 4294967296
  ids[2] = INT64_C(1) << 32, run(kTwo, tensors);
  // No argument or result shows the larger factor.
  // CHECK-NEXT: 'x' must have 0 to 357913941 rows, since routing makes 3 of
  // CHECK-SAME: each, but has 357913942
  tensors[0].sizes[0] = (1 << 30) / 3 + 1, run(kTwo, tensors);
  // CHECK-NEXT: but has 9223372036854775807
  tensors[0].sizes[0] = INT64_MAX, run(kTwo, tensors);
}

int main(void) {
  compile(kSource);
  testScatter();
  testSum();
  testTwoRoutings();
  // CHECK-NEXT: {"dtype":"i32","name":"result1","shape":[{"rows_of":0},4]}
  // CHECK-SAME: "name":"result2","shape":[{"factor":2,"rows_of":0},1]}
  // CHECK-SAME: "name":"y","shape":[{"factor":2,"rows_of":2},1]}
  // CHECK-SAME: {"dtype":"i32","name":"r","shape":[3,4]}],"name":"fixed"
  // Of two routings of the same rows, that with fewer tokens gives the count.
  // CHECK-SAME: "name":"x","shape":[{"factor":3,"rows_of":3},1]}
  // CHECK-SAME: "shape":[{"factor":6,"offset":254,"rows_of":3},1]}
  // CHECK-SAME: [{"divisor":128,"factor":6,"offset":254,"rows_of":3},1]}
  puts(moefuse_program_describe(program));
  moefuse_program_destroy(program);
}

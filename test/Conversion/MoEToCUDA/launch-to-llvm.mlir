// Links the lowered code with a runtime that prints each launch.

// REQUIRES: build-tree

// RUN: moe-opt %s --moe-launch-to-llvm | mlir-translate --mlir-to-llvmir -o %t.ll
// RUN: clang -Wno-override-module -I%include %t.ll %S/Inputs/printing-runtime.c -o %t

// The slots take 256 bytes and 5 * 144 + 8 rounded up, then the scratch.
// RUN: %t 5 0 | FileCheck %s --match-full-lines
// CHECK:      workspace 1280
// CHECK-NEXT: launch 'kind=groups groups=4 type=i64' '' abi 2 rows 5 scratch none stream 77
// CHECK-NEXT:   4096 sizes 4 0 strides 1 0
// CHECK-NEXT:   65536 sizes 5 2 strides 2 1
// CHECK-NEXT: launch 'kind=activation groups=4 inputs=each:bf16 results=each:bf16' 'float v = in[0];
// CHECK-NEXT: out[0] = v;
// CHECK-NEXT: ' abi 2 rows 5 scratch 66560 stream 77
// CHECK-NEXT:   65536 sizes 5 2 strides 2 1
// CHECK-NEXT:   8192 sizes 5 72 strides 80 1
// CHECK-NEXT:   65792 sizes 5 72 strides 72 1
// CHECK-NEXT: status 0

// The first failure ends the call.
// RUN: %t 5 3 | FileCheck %s --check-prefix=FAILS
// FAILS:     launch 'kind=groups
// FAILS-NOT: launch
// FAILS:     status 3

// RUN: %t 1073741824 0 | FileCheck %s --check-prefix=MOST
// MOST: workspace 154618823424

// Row counts that the runtime refuses reach it unchanged, and overflow nothing.
// RUN: %t 9223372036854775807 1 | FileCheck %s --check-prefix=BAD -DROWS=9223372036854775807
// RUN: %t -1 1 | FileCheck %s --check-prefix=BAD -DROWS=-1
// BAD: workspace 768
// BAD: rows [[ROWS]] scratch

!x = memref<?x72xbf16, strided<[?, 1]>>

moe_launch.kernel @groups "kind=groups groups=4 type=i64"
moe_launch.kernel @copy "kind=activation groups=4 inputs=each:bf16 results=each:bf16" source [
  "float v = in[0];",
  "out[0] = v;"
]

func.func @f(%sizes: memref<4xi64>, %x: !x) {
  %n = moe_launch.rows %x : !x
  %0 = moe_launch.slot 40
  %1 = moe_launch.slot 8 + 144 * %n
  %2 = moe_launch.slot 1
  %g = moe_launch.view %0 : memref<5x2xi32>
  %a = moe_launch.view %1 rows %n : memref<?x72xbf16>
  moe_launch.enqueue @groups rows %n (%sizes, %g) : memref<4xi64>, memref<5x2xi32>
  moe_launch.enqueue @copy rows %n (%g, %x, %a) scratch %2 : memref<5x2xi32>, !x, memref<?x72xbf16>
  return
}

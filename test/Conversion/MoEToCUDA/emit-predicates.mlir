// Runs the emitted comparisons on the host. Each line is one result for four
// inputs, in which x is less than, equal to, greater than and unordered with y,
// and (p, q) are 00, 01, 10 and 11.

// REQUIRES: build-tree

// RUN: moe-opt %s --moe-emit-kernels | sed -n 's/^ *"\(.*;\).*/\1/p' > %t.inc
// RUN: clang++ -DREGION='"%t.inc"' %S/Inputs/truth-table.cpp -o %t
// RUN: %t | FileCheck %s --match-full-lines

moe_launch.kernel @predicates "kind=activation inputs=pair:f32,pair:f32 results=pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32,pair:f32" {
^bb0(%x: f32, %y: f32, %pf: f32, %qf: f32):
  %zero = arith.constant 0.0 : f32
  %p = arith.cmpf one, %pf, %zero : f32
  %q = arith.cmpf one, %qf, %zero : f32

  %b0 = arith.cmpf false, %x, %y : f32      // CHECK: 0000
  %b1 = arith.cmpf oeq, %x, %y : f32        // CHECK-NEXT: 0100
  %b2 = arith.cmpf ogt, %x, %y : f32        // CHECK-NEXT: 0010
  %b3 = arith.cmpf oge, %x, %y : f32        // CHECK-NEXT: 0110
  %b4 = arith.cmpf olt, %x, %y : f32        // CHECK-NEXT: 1000
  %b5 = arith.cmpf ole, %x, %y : f32        // CHECK-NEXT: 1100
  %b6 = arith.cmpf one, %x, %y : f32        // CHECK-NEXT: 1010
  %b7 = arith.cmpf ord, %x, %y : f32        // CHECK-NEXT: 1110
  %b8 = arith.cmpf ueq, %x, %y : f32        // CHECK-NEXT: 0101
  %b9 = arith.cmpf ugt, %x, %y : f32        // CHECK-NEXT: 0011
  %b10 = arith.cmpf uge, %x, %y : f32       // CHECK-NEXT: 0111
  %b11 = arith.cmpf ult, %x, %y : f32       // CHECK-NEXT: 1001
  %b12 = arith.cmpf ule, %x, %y : f32       // CHECK-NEXT: 1101
  %b13 = arith.cmpf une, %x, %y : f32       // CHECK-NEXT: 1011
  %b14 = arith.cmpf uno, %x, %y : f32       // CHECK-NEXT: 0001
  %b15 = arith.cmpf true, %x, %y : f32      // CHECK-NEXT: 1111
  %b16 = arith.andi %p, %q : i1             // CHECK-NEXT: 0001
  %b17 = arith.ori %p, %q : i1              // CHECK-NEXT: 0111
  %b18 = arith.xori %p, %q : i1             // CHECK-NEXT: 0110
  %b19 = arith.cmpi eq, %p, %q : i1         // CHECK-NEXT: 1001
  %b20 = arith.cmpi ne, %p, %q : i1         // CHECK-NEXT: 0110
  %b21 = arith.cmpi ult, %p, %q : i1        // CHECK-NEXT: 0100
  %b22 = arith.cmpi ule, %p, %q : i1        // CHECK-NEXT: 1101
  %b23 = arith.cmpi ugt, %p, %q : i1        // CHECK-NEXT: 0010
  %b24 = arith.cmpi uge, %p, %q : i1        // CHECK-NEXT: 1011
  %b25 = arith.constant true                // CHECK-NEXT: 1111

  %0 = arith.uitofp %b0 : i1 to f32
  %1 = arith.uitofp %b1 : i1 to f32
  %2 = arith.uitofp %b2 : i1 to f32
  %3 = arith.uitofp %b3 : i1 to f32
  %4 = arith.uitofp %b4 : i1 to f32
  %5 = arith.uitofp %b5 : i1 to f32
  %6 = arith.uitofp %b6 : i1 to f32
  %7 = arith.uitofp %b7 : i1 to f32
  %8 = arith.uitofp %b8 : i1 to f32
  %9 = arith.uitofp %b9 : i1 to f32
  %10 = arith.uitofp %b10 : i1 to f32
  %11 = arith.uitofp %b11 : i1 to f32
  %12 = arith.uitofp %b12 : i1 to f32
  %13 = arith.uitofp %b13 : i1 to f32
  %14 = arith.uitofp %b14 : i1 to f32
  %15 = arith.uitofp %b15 : i1 to f32
  %16 = arith.uitofp %b16 : i1 to f32
  %17 = arith.uitofp %b17 : i1 to f32
  %18 = arith.uitofp %b18 : i1 to f32
  %19 = arith.uitofp %b19 : i1 to f32
  %20 = arith.uitofp %b20 : i1 to f32
  %21 = arith.uitofp %b21 : i1 to f32
  %22 = arith.uitofp %b22 : i1 to f32
  %23 = arith.uitofp %b23 : i1 to f32
  %24 = arith.uitofp %b24 : i1 to f32
  %25 = arith.uitofp %b25 : i1 to f32
  moe_launch.yield %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12,
      %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25
}

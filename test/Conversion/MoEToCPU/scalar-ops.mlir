// Every supported op lowers, and the result needs nothing of a compiler runtime
// for bf16, whose rounding function older versions of libgcc lack.

// RUN: moe-opt %s --moe-to-cpu | mlir-translate --mlir-to-llvmir > %t.ll
// RUN: FileCheck %s < %t.ll
// RUN: llc -O0 -mtriple=x86_64-linux-gnu %t.ll -o - | not grep -e __truncsfbf2 -e rsqrtf
// RUN: opt -O2 %t.ll | llc -mtriple=x86_64-linux-gnu | not grep -e __truncsfbf2 -e rsqrtf

// CHECK-DAG: call float @erff(
// CHECK-DAG: call float @expm1f(
// CHECK-DAG: call float @log1pf(
// CHECK-DAG: call float @llvm.tanh.f32(
func.func @every_op(%x: tensor<?x8xbf16>) -> (tensor<?x8xbf16>, tensor<?x8xbf16>) {
  %y:2 = moe.activation (%x) : (tensor<?x8xbf16>) -> (tensor<?x8xbf16>, tensor<?x8xbf16>) {
  ^bb0(%in: f32):
    %absf = math.absf %in : f32
    %ceil = math.ceil %absf : f32
    %cos = math.cos %ceil : f32
    %erf = math.erf %cos : f32
    %exp = math.exp %erf : f32
    %exp2 = math.exp2 %exp : f32
    %expm1 = math.expm1 %exp2 : f32
    %floor = math.floor %expm1 : f32
    %log = math.log %floor : f32
    %log1p = math.log1p %log : f32
    %log2 = math.log2 %log1p : f32
    %roundeven = math.roundeven %log2 : f32
    %rsqrt = math.rsqrt %roundeven : f32
    %sin = math.sin %rsqrt : f32
    %sqrt = math.sqrt %sin : f32
    %tanh = math.tanh %sqrt : f32
    %trunc = math.trunc %tanh : f32
    %copysign = math.copysign %trunc, %in : f32
    %powf = math.powf %copysign, %in : f32
    %addf = arith.addf %powf, %in : f32
    %subf = arith.subf %addf, %in : f32
    %mulf = arith.mulf %subf, %in : f32
    %divf = arith.divf %mulf, %in : f32
    %maximumf = arith.maximumf %divf, %in : f32
    %minimumf = arith.minimumf %maximumf, %in : f32
    %maxnumf = arith.maxnumf %minimumf, %in : f32
    %minnumf = arith.minnumf %maxnumf, %in : f32
    %fma = math.fma %minnumf, %in, %in : f32
    %negf = arith.negf %fma : f32
    %half = arith.constant 0.5 : f32
    %p = arith.cmpf olt, %negf, %half : f32
    %q = arith.cmpf uno, %in, %in : f32
    %r = arith.cmpf ogt, %in, %half : f32
    %andi = arith.andi %p, %q : i1
    %ori = arith.ori %andi, %r : i1
    %xori = arith.xori %ori, %p : i1
    %cmpi = arith.cmpi ult, %xori, %r : i1
    %select = arith.select %cmpi, %negf, %in : f32
    %bf16 = arith.truncf %select : f32 to bf16
    %wide = arith.extf %bf16 : bf16 to f32
    %f16 = arith.truncf %wide : f32 to f16
    %result = arith.extf %f16 : f16 to f32
    %flag = arith.uitofp %r : i1 to f32
    moe.yield %result, %flag : f32, f32
  }
  return %y#0, %y#1 : tensor<?x8xbf16>, tensor<?x8xbf16>
}

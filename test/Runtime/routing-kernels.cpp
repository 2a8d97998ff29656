// The routing kernels compile at their limits without local memory, and so do
// the kernels that gather or skip gaps. Needs no GPU.
//
// REQUIRES: build-tree
// RUN: clang++ -std=c++17 -Wall -Werror %s -I%include -L%lib -Wl,-rpath,%lib \
// RUN:   -lmoefuse_rt -o %t
// RUN: %t | FileCheck %s --match-full-lines

// CHECK: 10 of 10 kernels are clean

#include "moefuse/Runtime/Host.h"

#include <cstdio>

static bool isClean(const std::string &log) {
  const std::string phrase = " bytes stack frame";
  for (size_t at = log.find(phrase); at != log.npos;
       at = log.find(phrase, at + 1))
    if (log.compare(at - 2, 2, " 0") != 0)
      return false;
  return log.find(phrase) != log.npos && log.find("warning") == log.npos;
}

int main() {
  const char *twice = "out[0] = out[1] = in[0];";
  const std::string bothWays = " results=each:bf16:e4m3/1x128/rows:computed,"
                               "each:bf16:e4m3/128x1/tokens:computed";
  std::vector<moefuse::rt::KernelBuild> kernels = {
      {"arch=sm_80 kind=route groups=8192 top_k=1024 type=i32", ""},
      {"arch=sm_120 kind=route groups=1024 top_k=3 type=i64 inputs=row:bf16",
       ""},
      {"arch=sm_90a kind=combine top_k=12 width=2880 inputs=each:bf16", ""},
      {"arch=sm_80 kind=combine top_k=1023 width=7 inputs=each:f32", ""},
      {"arch=sm_89 kind=combine top_k=2 inputs=row:f16", ""},
      {"arch=sm_100 kind=gather top_k=1 width=1048576 "
       "inputs=each:bf16:e5m2/1x128/rows:given",
       ""},
      {"arch=sm_80 kind=groups groups=65536 type=i64 gaps=true", ""},
      {"arch=sm_90a kind=quantize groups=128 width=2048 gathered=input top_k=8 "
       "inputs=each:bf16" +
           bothWays,
       twice},
      {"arch=sm_90a kind=quantize groups=128 width=2048 gathered=input top_k=8 "
       "inputs=each:bf16:e4m3/1x128/rows:given "
       "results=each:bf16:e4m3/128x1/tokens:computed",
       "out[0] = in[0];"},
      {"arch=sm_90a kind=quantize groups=128 width=2048 gaps=true "
       "inputs=each:bf16" +
           bothWays,
       twice}};
  if (moefuse::rt::buildKernels(kernels)) {
    std::puts(moefuse_rt_last_error());
    return 1;
  }
  size_t clean = 0;
  for (const auto &kernel : kernels) {
    if (isClean(kernel.log))
      ++clean;
    else
      std::printf("%s\n%s\n", kernel.spec.c_str(), kernel.log.c_str());
  }
  std::printf("%zu of %zu kernels are clean\n", clean, kernels.size());
}

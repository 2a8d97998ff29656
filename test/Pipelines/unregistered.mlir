// An importer may leave such an op behind.

// DEFINE: %{opt} = moe-opt %s --allow-unregistered-dialect --verify-diagnostics
// RUN: %{opt} --moe-to-cpu
// RUN: %{opt} --moe-to-cuda='target=sm_90a hoist-row-scales=true differentiate=true'
// RUN: %{opt} --moe-apply-recipe=recipe=fp8_block

func.func @f() {
  // expected-error @+1 {{'other.loop' op cannot be compiled: expected only moe ops, but its dialect is not registered}}
  "other.loop"() ({ "other.yield"() : () -> () }) : () -> ()
  return
}

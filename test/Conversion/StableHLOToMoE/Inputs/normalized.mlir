// Printed by JAX 0.10.2, through generate.py.
#loc1 = loc("x")
#loc2 = loc("w1")
#loc3 = loc("w2")
#loc4 = loc("sizes")
#loc7 = loc("jit(normalized)/reduce_max")
"builtin.module"() <{sym_name = "jit_normalized"}> ({
  "func.func"() <{function_type = (tensor<24x16xbf16>, tensor<2x16x32xbf16>, tensor<2x16x16xbf16>, tensor<2xi32>) -> tensor<24x16xbf16>, res_attrs = [{jax.result_info = "result"}], sym_name = "main", sym_visibility = "public"}> ({
  ^bb0(%arg0: tensor<24x16xbf16> loc("x"), %arg1: tensor<2x16x32xbf16> loc("w1"), %arg2: tensor<2x16x16xbf16> loc("w2"), %arg3: tensor<2xi32> loc("sizes")):
    %0 = "chlo.ragged_dot"(%arg0, %arg1, %arg3) <{precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<24x16xbf16>, tensor<2x16x32xbf16>, tensor<2xi32>) -> tensor<24x32xbf16> loc(#loc5)
    %1 = "stablehlo.slice"(%0) <{limit_indices = array<i64: 24, 16>, start_indices = array<i64: 0, 0>, strides = array<i64: 1, 1>}> : (tensor<24x32xbf16>) -> tensor<24x16xbf16> loc(#loc6)
    %2 = "stablehlo.constant"() <{value = dense<0xFF80> : tensor<bf16>}> : () -> tensor<bf16> loc(#loc7)
    %3 = "stablehlo.reduce"(%1, %2) <{dimensions = array<i64: 1>}> ({
    ^bb0(%arg4: tensor<bf16> loc("jit(normalized)/reduce_max"), %arg5: tensor<bf16> loc("jit(normalized)/reduce_max")):
      %8 = "stablehlo.maximum"(%arg4, %arg5) : (tensor<bf16>, tensor<bf16>) -> tensor<bf16> loc(#loc7)
      "stablehlo.return"(%8) : (tensor<bf16>) -> () loc(#loc7)
    }) : (tensor<24x16xbf16>, tensor<bf16>) -> tensor<24xbf16> loc(#loc7)
    %4 = "stablehlo.broadcast_in_dim"(%3) <{broadcast_dimensions = array<i64: 0>}> : (tensor<24xbf16>) -> tensor<24x1xbf16> loc(#loc8)
    %5 = "stablehlo.broadcast_in_dim"(%4) <{broadcast_dimensions = array<i64: 0, 1>}> : (tensor<24x1xbf16>) -> tensor<24x16xbf16> loc(#loc9)
    %6 = "stablehlo.subtract"(%1, %5) : (tensor<24x16xbf16>, tensor<24x16xbf16>) -> tensor<24x16xbf16> loc(#loc9)
    %7 = "chlo.ragged_dot"(%6, %arg2, %arg3) <{precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<24x16xbf16>, tensor<2x16x16xbf16>, tensor<2xi32>) -> tensor<24x16xbf16> loc(#loc5)
    "func.return"(%7) : (tensor<24x16xbf16>) -> () loc(#loc10)
  }) : () -> () loc(#loc)
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> () loc(#loc)
#loc = loc(unknown)
#loc5 = loc("jit(normalized)/ragged_dot_general")
#loc6 = loc("jit(normalized)/slice")
#loc8 = loc("jit(normalized)/broadcast_in_dim")
#loc9 = loc("jit(normalized)/sub")
#loc10 = loc("jit(normalized)")

// Nothing here moves. What is no scaling gets no remark either.

// RUN: moe-opt %s --cse --canonicalize -o %t
// RUN: moe-opt %s --moe-hoist-row-scales --verify-diagnostics | diff - %t

!x = tensor<?x64xbf16>
!w = tensor<4x64x64xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>
!masked = !moe.groups<4, masked>
!q = !moe.quantized<?x64, fp8_row>

func.func @no_feeder(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %y = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  // expected-remark @below {{because no activation in its block feeds it}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @quantized(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %q = moe.quantize %a by %g : !g : !x -> !q
  %y = moe.grouped_linear %q, %w by %g : !q, !w -> !x
  // expected-remark @below {{because its input is quantized}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @shared_input(%x: !x, %w: !w, %g: !g, %s: !row) -> (!x, !x) {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{because the activation that feeds it has other users}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out, %a : !x, !x
}

func.func @shared_result(%x: !x, %w: !w, %g: !g, %s: !row) -> (!x, !x) {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{because the unscaled rows have other users}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out, %y : !x, !x
}

func.func @feeder_groups(%x: !x, %w: !w, %g: !g, %s: !row, %other: !g) -> !x {
  %a = moe.activation srelu(%x) by %other : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{because the activation that feeds it selects other rows}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @masked_feeder(%x: !x, %w: !w, %g: !g, %s: !row, %ids: tensor<?xi32>, %old: !x) -> !x {
  %a = moe.activation srelu(%x) where %ids : tensor<?xi32> in [0, 3] into %old : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{because the activation that feeds it selects other rows}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @scaling_groups(%x: !x, %w: !w, %g: !g, %s: !row, %other: !g) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{because the scaling uses other groups}}
  %out = moe.activation (%y, row %s) by %other : !g : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @dead_rows(%x: !x, %w: !w, %g: !masked, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !masked : (!x) -> !x
  %y = moe.grouped_linear %a, %w by masked %g : !x, !w -> !x
  // expected-remark @below {{because the scaling writes the dead rows}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @constant_factor(%x: !x, %w: !w, %g: !g, %b: tensor<4x64xbf16>) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g bias %b : !x, !w -> !x
  // expected-remark @below {{because its bias can take a scale only from a row input}}
  %out = moe.activation (%y) : (!x) -> !x {
  ^bb0(%in: f32):
    %v = arith.negf %in : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @many_inputs(%x: !x, %w: !w, %g: !g, %s: !row,
    %r0: !row, %r1: !row, %r2: !row, %r3: !row, %r4: !row, %r5: !row) -> !x {
  %a = moe.activation (%x, row %r0, row %r1, row %r2, row %r3, row %r4, row %r5)
      : (!x, !row, !row, !row, !row, !row, !row) -> !x {
  ^bb0(%in: f32, %t0: f32, %t1: f32, %t2: f32, %t3: f32, %t4: f32, %t5: f32):
    %0 = math.fma %in, %t0, %t1 : f32
    %1 = math.fma %0, %t2, %t3 : f32
    %2 = math.fma %1, %t4, %t5 : f32
    moe.yield %2 : f32
  }
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{because the merged activation would have 8 inputs, and its derivative may have only 8}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @scale_from_window(%x: !x, %w: !w, %g: !g) -> !x {
  %h = moe.grouped_linear %x, %w by %g : !x, !w -> !x
  %s = moe.activation (%h) : (!x) -> row !row {
  ^bb0(%in: f32):
    moe.yield %in : f32
  }
  %a = moe.activation srelu(%h) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  // expected-remark @below {{uses a value of the window and the window uses its result}}
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @sum(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.addf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @square(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %0 = arith.mulf %in, %r : f32
    %v = arith.mulf %0, %in : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @reciprocal(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.divf %r, %in : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @condition_on_element(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %zero = arith.constant 0.0 : f32
    %less = arith.cmpf olt, %in, %r : f32
    %v = arith.select %less, %zero, %in : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @fill_with_one(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %one = arith.constant 1.0 : f32
    %less = arith.cmpf olt, %r, %one : f32
    %v = arith.select %less, %one, %in : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @other_rounding(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %0 = arith.mulf %in, %r : f32
    %1 = arith.truncf %0 : f32 to f16
    %v = arith.extf %1 : f16 to f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @ignores_element(%x: !x, %w: !w, %g: !g, %s: !row) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, row %s) : (!x, !row) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = math.exp %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

func.func @column_scale(%x: !x, %w: !w, %g: !g, %s: tensor<4x64xf32>) -> !x {
  %a = moe.activation srelu(%x) by %g : !g : (!x) -> !x
  %y = moe.grouped_linear %a, %w by %g : !x, !w -> !x
  %out = moe.activation (%y, group %s) by %g : !g : (!x, tensor<4x64xf32>) -> !x {
  ^bb0(%in: f32, %r: f32):
    %v = arith.mulf %in, %r : f32
    moe.yield %v : f32
  }
  return %out : !x
}

// RUN: moe-opt %s --split-input-file --verify-diagnostics

// Functions are named after the constraints in docs/dialect.md.

func.func @groups_without_type(%x0: tensor<?x8xf32>, %g: !moe.groups<4>) {
  // expected-error @+1 {{expects the type of its groups, as in 'by %g : !moe.groups<8>'}}
  %0 = moe.activation (%x0) by %g : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @groups_without_type_before_interleave(%x0: tensor<?x8xf32>, %g: !moe.groups<4>) {
  // expected-error @+1 {{expects the type of its groups}}
  %0 = moe.activation (%x0) by %g interleave 2 : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c1_inputs(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects one role for each of its 1 inputs, but got 0}}
  %0 = "moe.activation"(%x) <{input_roles = [], result_roles = [#moe.role<each>], operandSegmentSizes = array<i32: 1, 0, 0, 0>}> ({
  ^bb0(%a: f32):
    moe.yield %a : f32
  }) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @activation_c1_results(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects one role for each of its 1 results, but got 2}}
  %0 = "moe.activation"(%x) <{input_roles = [#moe.role<each>], result_roles = [#moe.role<each>, #moe.role<each>], operandSegmentSizes = array<i32: 1, 0, 0, 0>}> ({
  ^bb0(%a: f32):
    moe.yield %a : f32
  }) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @activation_c1_no_result(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects at least one result}}
  "moe.activation"(%x) <{input_roles = [#moe.role<each>], result_roles = [], operandSegmentSizes = array<i32: 1, 0, 0, 0>}> ({
  ^bb0(%a: f32):
    moe.yield %a : f32
  }) : (tensor<?x8xf32>) -> ()
  return
}

// -----

func.func @activation_c2(%x0: tensor<?xf32>) {
  // expected-error @+1 {{expects at least one 'each' or 'pair' input}}
  %0 = moe.activation (row %x0) : (tensor<?xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_rank(%x0: tensor<8xf32>) {
  // expected-error @+1 {{expects input #0 (each) to be [rows, width], but got 'tensor<8xf32>'}}
  %0 = moe.activation (%x0) : (tensor<8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_dynamic(%x0: tensor<?x?xf32>) {
  // expected-error @+1 {{expects input #0 (pair) to be [rows, 2 * width] with positive, static extents apart from the rows}}
  %0 = moe.activation (pair %x0) : (tensor<?x?xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_odd_pair(%x0: tensor<?x7xf32>) {
  // expected-error @+1 {{expects input #0 (pair) to have an even number of columns, but got 'tensor<?x7xf32>'}}
  %0 = moe.activation (pair %x0) : (tensor<?x7xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_each(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{expects result #0 (each) to be [rows, width], that is 'tensor<?x4xf32>', but got 'tensor<?x8xf32>'}}
  %0 = moe.activation (pair %x0) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_pair(%x0: tensor<?x8xf32>, %x1: tensor<?x8xf32>) {
  // expected-error @+1 {{expects input #1 (pair) to be [rows, 2 * width], that is 'tensor<?x16xf32>', but got 'tensor<?x8xf32>'}}
  %0 = moe.activation (%x0, pair %x1) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_row(%x0: tensor<?x8xf32>, %x1: tensor<5xf32>) {
  // expected-error @+1 {{expects input #1 (row) to be [rows], that is 'tensor<?xf32>', but got 'tensor<5xf32>'}}
  %0 = moe.activation (%x0, row %x1) : (tensor<?x8xf32>, tensor<5xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_group_input(%x0: tensor<?x8xf32>, %x1: tensor<5xf32>, %g: !moe.groups<4>) {
  // expected-error @+1 {{expects input #1 (group) to be [experts], that is 'tensor<4xf32>', but got 'tensor<5xf32>'}}
  %0 = moe.activation (%x0, group %x1) by %g : !moe.groups<4> : (tensor<?x8xf32>, tensor<5xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c3_group_result(%x0: tensor<?x8xf32>, %g: !moe.groups<4>) {
  // expected-error @+1 {{expects result #0 (group) to be [experts, width], that is 'tensor<4x8xf32>', but got 'tensor<4xf32>'}}
  %0 = moe.activation (%x0) by %g : !moe.groups<4> : (tensor<?x8xf32>) -> group tensor<4xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c4(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{needs groups for result #0 (group), but has none}}
  %0 = moe.activation (%x0) : (tensor<?x8xf32>) -> group tensor<4x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c5_no_pair(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{has 'interleave' but no 'pair' input or result}}
  %0 = moe.activation (%x0) interleave 2 : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c5_divisor(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{expects 'interleave' to be a positive divisor of the width, 8, but got 3}}
  %0 = moe.activation (%x0) interleave 3 : (tensor<?x8xf32>) -> pair tensor<?x16xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c5_zero(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{expects 'interleave' to be a positive divisor of the width, 8, but got 0}}
  %0 = moe.activation (%x0) interleave 0 : (tensor<?x8xf32>) -> pair tensor<?x16xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c6_count(%x0: tensor<?x16xf32>) {
  // expected-error @+1 {{expects its region to take 2 f32 (one for each input, two for a pair), but got ('f32')}}
  %0 = moe.activation (pair %x0) : (tensor<?x16xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c6_type(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{expects its region to take 1 f32 (one for each input, two for a pair), but got ('bf16')}}
  %0 = moe.activation (%x0) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: bf16):
    moe.yield %a : bf16
  }
  return
}

// -----

func.func @activation_c7_count(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{expects its region to yield 2 f32 (one for each result, two for a pair), but got ('f32')}}
  %0 = moe.activation (%x0) : (tensor<?x8xf32>) -> pair tensor<?x16xf32> {
  ^bb0(%a: f32):
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c7_no_yield(%x0: tensor<?x8xf32>) {
  // expected-error @+1 {{expects its region to end in moe.yield}}
  %0 = moe.activation (%x0) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    llvm.unreachable
  }
  return
}

// -----

func.func @activation_c8_op(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-note @+2 {{the supported ops are arith.addf, }}
    // expected-error @+1 {{'math.atan' op is not supported in an activation}}
    %b = math.atan %a : f32
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_f64(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{expects its result to be f32 or i1, but got 'f64'}}
    %b = arith.extf %a : f32 to f64
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_tensor(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{expects its result to be f32 or i1, but got 'tensor<2xf32>'}}
    %b = arith.constant dense<1.0> : tensor<2xf32>
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_narrow_arithmetic(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    %n = arith.truncf %a : f32 to bf16
    // expected-error @+1 {{expects its operands to be f32 or i1, but got 'bf16'}}
    %b = arith.mulf %n, %n : bf16
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_fastmath(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{expects no fastmath flags, but got nnan}}
    %b = math.exp %a fastmath<nnan> : f32
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_rounding_mode(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{expects no rounding mode, but got upward}}
    %b = arith.truncf %a upward : f32 to f16
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_constant_predicate(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{expects a predicate that compares its operands, but got true}}
    %c = arith.cmpf true, %a, %a : f32
    moe.yield %a : f32
  }
  return
}

// -----

func.func @activation_c8_signed(%x: tensor<?x8xf32>) {
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    %c = arith.cmpf uno, %a, %a : f32
    // expected-error @+1 {{expects eq, ne or an unsigned predicate, but got slt}}
    %b = arith.cmpi slt, %c, %c : i1
    moe.yield %a : f32
  }
  return
}

// -----

func.func @mistyped_attribute(%h: tensor<?x8xf32>) {
  // expected-error @+1 {{attribute 'interleave' failed to satisfy constraint: 64-bit signless integer}}
  %0 = moe.activation swiglu(pair %h) {interleave = "2"} : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @value_from_outside(%x: tensor<?x8xf32>) {
  %half = arith.constant 0.5 : f32
  %0 = moe.activation (%x) : (tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{cannot use those from outside, so pass tensors as inputs and define constants inside}}
    %b = arith.mulf %a, %half : f32
    moe.yield %b : f32
  }
  return
}

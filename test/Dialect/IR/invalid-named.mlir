// RUN: moe-opt %s --split-input-file --verify-diagnostics

func.func @unknown_name(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{has no activation named 'mish'; write a region, or one of swiglu, clamped_swiglu, }}
  %0 = moe.activation mish(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @unknown_parameter(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{situglu has no parameter 'beta'; it takes gate_beta, up_beta}}
  %0 = moe.activation situglu<beta = 1>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @no_parameters(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{swiglu has no parameter 'limit'; it takes none}}
  %0 = moe.activation swiglu<limit = 7>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @repeated(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{clamped_swiglu is given 'limit' twice}}
  %0 = moe.activation clamped_swiglu<limit = 7, limit = 7>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @missing(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{tanh_srelu needs a value for 'clamp_scale'}}
  %0 = moe.activation tanh_srelu(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @zero(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{tanh_srelu expects 'clamp_scale' to be a positive, finite f32, but got 0}}
  %0 = moe.activation tanh_srelu<clamp_scale = 0>(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @negative(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{clamped_qgeglu expects 'limit' to be a positive, finite f32, but got -7.0}}
  %0 = moe.activation clamped_qgeglu<limit = -7.0>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @underflows(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{situglu expects 'up_beta' to be a positive, finite f32}}
  %0 = moe.activation situglu<up_beta = 1.0e-60>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @overflows(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{clamped_qgeglu expects 'offset' to be a finite f32}}
  %0 = moe.activation clamped_qgeglu<offset = 1.0e39>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @nan(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{clamped_qgeglu expects 'alpha' to be a finite f32, but got 0x7FC00000}}
  %0 = moe.activation clamped_qgeglu<alpha = 0x7FC00000 : f32>(%x, %x) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @not_a_number(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{tanh_srelu expects 'clamp_scale' to be a positive, finite f32, but got true}}
  %0 = moe.activation tanh_srelu<clamp_scale = true>(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @gate_alone(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{geglu expects one 'pair' input or two 'each' inputs and at most one 'row' input, but got (each)}}
  %0 = moe.activation geglu(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @unary_on_a_pair(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{relu expects one 'each' input and at most one 'row' input, but got (pair)}}
  %0 = moe.activation relu(pair %x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @two_scales(%x: tensor<?x8xf32>, %s: tensor<?xf32>) {
  // expected-error @+1 {{but got (each, row, row)}}
  %0 = moe.activation relu(%x, row %s, row %s) : (tensor<?x8xf32>, tensor<?xf32>, tensor<?xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @group_input(%x: tensor<?x8xf32>, %s: tensor<4xf32>) {
  // expected-error @+1 {{but got (each, group)}}
  %0 = moe.activation swiglu(%x, group %s) : (tensor<?x8xf32>, tensor<4xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @summed_result(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{silu expects one 'each' result, but got (row)}}
  %0 = moe.activation silu(%x) : (tensor<?x8xf32>) -> row tensor<?xf32>
  return
}

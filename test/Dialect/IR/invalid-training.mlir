// RUN: moe-opt %s --split-input-file --verify-diagnostics

// Functions are named after the constraints in docs/dialect.md.

func.func @wgrad_c1(%g: !moe.groups<4>, %dy: tensor<?xf16>, %x: tensor<?x8xf16>) {
  // expected-error @+1 {{expects 'gradient' to be [rows, out], but got 'tensor<?xf16>'}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?xf16>, tensor<?x8xf16> -> tensor<4x6x8xf32>
  return
}

// -----

func.func @wgrad_c2(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<5x8xf16>) {
  // expected-error @+1 {{expects 'input' to be [rows, in], that is 'tensor<?x8xf16>', but got 'tensor<5x8xf16>'}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<5x8xf16> -> tensor<4x6x8xf32>
  return
}

// -----

func.func @wgrad_c3(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>) {
  // expected-error @+1 {{expects the result to be [experts, in, out], that is 'tensor<4x8x6xf32>'}}
  %0 = moe.grouped_wgrad transposed %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x6x8xf32>
  return
}

// -----

func.func @wgrad_c3_rank(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>) {
  // expected-error @+1 {{expects the result to have rank 3}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<6x8xf32>
  return
}

// -----

func.func @wgrad_c3_encoding(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>) {
  // expected-error @+1 {{expects the result to have no encoding or #moe.per_expert}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x6x8xf32, "tiled">
  return
}

// -----

func.func @wgrad_c4(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xbf16>) {
  // expected-error @+1 {{expects 'input' to have the element type of 'gradient', 'f16', but got 'bf16'}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xbf16> -> tensor<4x6x8xf32>
  return
}

// -----

func.func @wgrad_c5(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>, %sum: tensor<4x6x8xf16>) {
  // expected-error @+1 {{expects 'addend' to have the result's type}}
  %0 = "moe.grouped_wgrad"(%dy, %x, %g, %sum) : (tensor<?x6xf16>, tensor<?x8xf16>, !moe.groups<4>, tensor<4x6x8xf16>) -> tensor<4x6x8xf32>
  return
}

// -----

func.func @wgrad_c6(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>) {
  // expected-error @+1 {{expects a #moe.per_expert result only to be returned, but it is used by moe.grouped_linear}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x6x8xf16, #moe.per_expert>
  %1 = moe.grouped_linear %x, %0 by %g : tensor<?x8xf16>, tensor<4x6x8xf16, #moe.per_expert> -> tensor<?x6xf16>
  return
}

// -----

func.func private @weights() -> tensor<4x6x8xf16, #moe.per_expert>
func.func @wgrad_c6_addend(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16>) {
  %w = call @weights() : () -> tensor<4x6x8xf16, #moe.per_expert>
  // expected-error @+1 {{expects a #moe.per_expert 'addend' to be a function argument, but got a result of func.call}}
  %0 = moe.grouped_wgrad %dy, %x by %g into %w : tensor<?x6xf16>, tensor<?x8xf16> -> tensor<4x6x8xf16, #moe.per_expert>
  return
}

// -----

func.func private @weights() -> tensor<4x6x8xf16, #moe.per_expert>
func.func @linear_c7(%g: !moe.groups<4>, %x: tensor<?x8xf16>) {
  %w = call @weights() : () -> tensor<4x6x8xf16, #moe.per_expert>
  // expected-error @+1 {{expects a #moe.per_expert 'weight' to be a function argument}}
  %0 = moe.grouped_linear %x, %w by %g : tensor<?x8xf16>, tensor<4x6x8xf16, #moe.per_expert> -> tensor<?x6xf16>
  return
}

// -----

func.func @per_expert_matrix(%g: !moe.groups<4>, %dy: tensor<?x6xf16>, %x: tensor<?x8xf16, #moe.per_expert>) {
  // expected-error @+1 {{expects 'input' to have no encoding, but got}}
  %0 = moe.grouped_wgrad %dy, %x by %g : tensor<?x6xf16>, tensor<?x8xf16, #moe.per_expert> -> tensor<4x6x8xf32>
  return
}

// -----

// expected-error @+1 {{expects moe.name on argument #0 to be a string that is not empty, but got 1}}
func.func private @attribute(tensor<4x6x8xf32> {moe.name = 1})

// -----

// expected-error @+1 {{expects moe.name on result #1 to be unique, but result #0 is also "y"}}
func.func private @attribute() -> (tensor<?x8xf16> {moe.name = "y"}, tensor<?x8xf16> {moe.name = "y"})

// -----

// expected-error @+1 {{expects moe.frozen on argument #0 to have no value, but got false}}
func.func private @attribute(tensor<4x6x8xf32> {moe.frozen = false})

// -----

// expected-error @+1 {{expects moe.grad_type on argument #0 to be bf16, f16 or f32, but got f64}}
func.func private @attribute(tensor<4x6x8xf32> {moe.grad_type = f64})

// -----

// expected-error @+1 {{to stand on a weight (a float tensor of rank 3), but got 'tensor<?x8xf16>'}}
func.func private @attribute(tensor<?x8xf16> {moe.grad_accumulate})

// -----

// expected-error @+1 {{or a bias (rank 2), but got 'tensor<?xf32>'}}
func.func private @attribute(tensor<?xf32> {moe.grad_delayed})

// -----

// expected-error @+1 {{the argument is also moe.frozen}}
func.func private @attribute(tensor<4x6x8xf32> {moe.frozen, moe.grad_delayed})

// -----

// expected-error @+1 {{has moe.freeze on argument #0, but expects one of moe.name, moe.frozen, moe.grad_type}}
func.func private @attribute(tensor<4x6x8xf32> {moe.freeze})

// -----

// expected-error @+1 {{has moe.grad_delayed on result #0, but expects one of moe.name, moe.frozen}}
func.func private @attribute() -> (tensor<4x6x8xf32> {moe.grad_delayed})

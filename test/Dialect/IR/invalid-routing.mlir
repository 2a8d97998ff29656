// RUN: moe-opt %s --split-input-file --verify-diagnostics

// Functions are named after the constraints in docs/dialect.md.

// expected-error @+1 {{expected from 1 to 2^30 slots for each token, but got 0}}
func.func private @no_slots(!moe.routing<0>)

// -----

// expected-error @+1 {{expected 'masked'}}
func.func private @unknown_flag(!moe.groups<4, padded>)

// -----

func.func @groups_c2(%n: tensor<4xi32>) {
  // expected-error @+1 {{expects groups from counts to be masked, but got '!moe.groups<4>'}}
  %g = "moe.groups"(%n) <{encoding = #moe.encoding<counts>}> : (tensor<4xi32>) -> !moe.groups<4>
  return
}

// -----

func.func @groups_c2_sizes(%n: tensor<4xi32>) {
  // expected-error @+1 {{expects groups from sizes not to be masked}}
  %g = "moe.groups"(%n) <{encoding = #moe.encoding<sizes>}> : (tensor<4xi32>) -> !moe.groups<4, masked>
  return
}

// -----

func.func @route_c1_rank(%ids: tensor<?xi32>) {
  // expected-error @+1 {{expects 'ids' to be [tokens, k], but got 'tensor<?xi32>'}}
  %g, %r = moe.route %ids : tensor<?xi32> -> !moe.groups<4>, !moe.routing<2>
  return
}

// -----

func.func @route_c1_k(%ids: tensor<?x3xi32>) {
  // expected-error @+1 {{expects 'ids' to be [tokens, k], that is 'tensor<?x2xi32>', but got 'tensor<?x3xi32>'}}
  %g, %r = moe.route %ids : tensor<?x3xi32> -> !moe.groups<4>, !moe.routing<2>
  return
}

// -----

func.func @route_c2(%ids: tensor<?x2xi32>) {
  // expected-error @+1 {{expects its groups not to be masked, but got '!moe.groups<4, masked>'}}
  %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<4, masked>, !moe.routing<2>
  return
}

// -----

func.func @routing_type_left_out(%r: !moe.routing<2>, %x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects the type of its routing, as in 'by %r : !moe.routing<8>'}}
  %0 = moe.gather %x by %r : tensor<?x8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @gather_c1_rank(%r: !moe.routing<2>, %x: tensor<?xf32>) {
  // expected-error @+1 {{expects 'input' to be [tokens, k], but got 'tensor<?xf32>'}}
  %0 = moe.gather %x by %r : !moe.routing<2> : tensor<?xf32> -> tensor<?xf32>
  return
}

// -----

func.func @gather_c1_k(%r: !moe.routing<2>, %x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects 'input' to be [tokens, k], that is 'tensor<?x2xf32>', but got 'tensor<?x8xf32>'}}
  %0 = moe.gather %x by %r : !moe.routing<2> : tensor<?x8xf32> -> tensor<?xf32>
  return
}

// -----

func.func @gather_c1_columns(%r: !moe.routing<2>, %x: tensor<?x?xf32>) {
  // expected-error @+1 {{expects 'input' to be [tokens, columns] with positive, static extents apart from the rows}}
  %0 = moe.gather %x by %r : !moe.routing<2> : tensor<?x?xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @gather_c2(%r: !moe.routing<2>, %x: tensor<3x8xf32>) {
  // expected-error @+1 {{expects the result to be [tokens * k, columns], that is 'tensor<6x8xf32>', but got 'tensor<3x8xf32>'}}
  %0 = moe.gather %x by %r : !moe.routing<2> : tensor<3x8xf32> -> tensor<3x8xf32>
  return
}

// -----

func.func @gather_c2_dynamic(%r: !moe.routing<2>, %x: tensor<3x2xf32>) {
  // expected-error @+1 {{expects the result to be [tokens * k], that is 'tensor<6xf32>', but got 'tensor<?xf32>'}}
  %0 = moe.gather %x by %r : !moe.routing<2> : tensor<3x2xf32> -> tensor<?xf32>
  return
}

// -----

func.func @gather_c2_overflow(%r: !moe.routing<4>, %x: tensor<4611686018427387904x1xf32>) {
  // expected-error @+1 {{expects tokens * k to be below 2^63, but 'input' has 4611686018427387904 tokens and k is 4}}
  %0 = moe.gather %x by %r : !moe.routing<4> : tensor<4611686018427387904x1xf32> -> tensor<0x1xf32>
  return
}

// -----

func.func @gather_c3(%r: !moe.routing<2>, %x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects the result to have the element type of 'input', f32, but got f16}}
  %0 = moe.gather %x by %r : !moe.routing<2> : tensor<?x8xf32> -> tensor<?x8xf16>
  return
}

// -----

func.func @gather_c3_format(%r: !moe.routing<2>, %x: !moe.quantized<?x8, fp8_row>) {
  // expected-error @+1 {{expects the result to have the format of 'input', #moe.format<fp8_row>, but got #moe.format<fp8_tensor>}}
  %0 = moe.gather %x by %r : !moe.routing<2> : !moe.quantized<?x8, fp8_row> -> !moe.quantized<?x8, fp8_tensor>
  return
}

// -----

func.func @gather_c3_per_slot(%r: !moe.routing<2>, %x: !moe.quantized<?x2, fp8_row>) {
  // expected-error @+1 {{expects the result to have the format of 'input', #moe.format<fp8_row>, but got f32}}
  %0 = moe.gather %x by %r : !moe.routing<2> : !moe.quantized<?x2, fp8_row> -> tensor<?xf32>
  return
}

// -----

func.func @gather_c4_block(%r: !moe.routing<2>, %x: !moe.quantized<?x8, fp8_128x128>) {
  // expected-error @+1 {{expects quantized values to be row-major with blocks of 1 row or 'all', but got '!moe.quantized<?x8, fp8_128x128>'}}
  %0 = moe.gather %x by %r : !moe.routing<2> : !moe.quantized<?x8, fp8_128x128> -> !moe.quantized<?x8, fp8_128x128>
  return
}

// -----

func.func @gather_c4_layout(%r: !moe.routing<2>, %x: !moe.quantized<?x8, fp8_tensor>) {
  // expected-error @+1 {{but got '!moe.quantized<?x8, fp8_tensor, token_major 4>'}}
  %0 = moe.gather %x by %r : !moe.routing<2> : !moe.quantized<?x8, fp8_tensor> -> !moe.quantized<?x8, fp8_tensor, token_major 4>
  return
}

// -----

func.func @combine_c1(%r: !moe.routing<2>, %x: tensor<?xf32>) {
  // expected-error @+1 {{expects the result to be [tokens, k], that is 'tensor<?x2xf32>', but got 'tensor<?x3xf32>'}}
  %0 = moe.combine %x by %r : !moe.routing<2> : tensor<?xf32> -> tensor<?x3xf32>
  return
}

// -----

func.func @combine_c2(%r: !moe.routing<2>, %x: tensor<7x8xf32>) {
  // expected-error @+1 {{expects 'input' to be [tokens * k, columns], that is 'tensor<6x8xf32>', but got 'tensor<7x8xf32>'}}
  %0 = moe.combine %x by %r : !moe.routing<2> : tensor<7x8xf32> -> tensor<3x8xf32>
  return
}

// -----

func.func @combine_c3(%r: !moe.routing<2>, %x: tensor<?x8xbf16>) {
  // expected-error @+1 {{expects the result to have the element type of 'input', bf16, but got f32}}
  %0 = moe.combine %x by %r : !moe.routing<2> : tensor<?x8xbf16> -> tensor<?x8xf32>
  return
}

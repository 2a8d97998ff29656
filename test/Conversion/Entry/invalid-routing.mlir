// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-to-linalg

func.func @tokens_as_rows(%ids: tensor<?x2xi32>, %x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects 2 rows for each token, but the other ops make it 1 for each 1}}
  %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<4>, !moe.routing<2>
  %xs = moe.gather %x by %r : !moe.routing<2> : tensor<?x8xf32> -> tensor<?x8xf32>
  %ux = moe.activation relu(%x) by %g : !moe.groups<4> : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @static_rows(%ids: tensor<3x2xi32>, %y: tensor<8x8xf32>) {
  // expected-error @+1 {{expects 2 rows for each token, but has 3 tokens and 8 rows}}
  %g, %r = moe.route %ids : tensor<3x2xi32> -> !moe.groups<4>, !moe.routing<2>
  %uy = moe.activation relu(%y) by %g : !moe.groups<4> : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @odd_rows(%ids: tensor<?x2xi32>, %y: tensor<7x8xf32>) {
  // expected-error @+1 {{expects 2 rows for each token, but has 7 rows, which is no multiple of that}}
  %g, %r = moe.route %ids : tensor<?x2xi32> -> !moe.groups<4>, !moe.routing<2>
  %uy = moe.activation relu(%y) by %g : !moe.groups<4> : (tensor<7x8xf32>) -> tensor<7x8xf32>
  return
}

// -----

func.func @unrelated_k(%two: !moe.routing<2>, %three: !moe.routing<3>, %x: tensor<?x8xf32>) {
  %xs = moe.gather %x by %two : !moe.routing<2> : tensor<?x8xf32> -> tensor<?x8xf32>
  // expected-error @+1 {{expects 3 rows for each token, but shares its rows with a routing whose k neither divides that nor is a multiple of it}}
  %y = moe.combine %xs by %three : !moe.routing<3> : tensor<?x8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @too_many_rows(%ids: tensor<536870913x2xi32>) {
  // expected-error @+1 {{expects at most 1073741824 rows, but has 2 for each of 536870913 tokens}}
  %g, %r = moe.route %ids : tensor<536870913x2xi32> -> !moe.groups<4>, !moe.routing<2>
  return
}

// -----

func.func @too_many_static_rows(%r: !moe.routing<2>, %x: tensor<536870913x1xf32>) {
  // expected-error @+1 {{expects at most 1073741824 rows, but has 2 for each of 536870913 tokens}}
  %xs = moe.gather %x by %r : !moe.routing<2> : tensor<536870913x1xf32> -> tensor<1073741826x1xf32>
  return
}

// -----

func.func @too_large_a_factor(%first: !moe.routing<65536>, %second: !moe.routing<65536>, %x: tensor<?x8xf32>) {
  %a = moe.gather %x by %first : !moe.routing<65536> : tensor<?x8xf32> -> tensor<?x8xf32>
  // expected-error @+1 {{expects at most 1073741824 rows, but has 65536 for each of 65536 tokens that one token became}}
  %b = moe.gather %a by %second : !moe.routing<65536> : tensor<?x8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @masked_rows(%counts: tensor<4xi32>, %x: tensor<6x8xf32>) {
  // expected-error @+1 {{expected the row count to be a multiple of the 4 masked groups, but got 6}}
  %g = moe.groups counts %counts : tensor<4xi32>
  %ux = moe.activation relu(%x) by %g : !moe.groups<4, masked> : (tensor<6x8xf32>) -> tensor<6x8xf32>
  return
}

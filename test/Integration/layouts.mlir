// Whole windows in every layout, bias form and 16-bit type.
//
// RUN: moe-run %s --device=cpu --verify | FileCheck %s
// RUN: moe-run %s --device=cpu --verify --group-sizes=0,0,0,3 --rows=9 | FileCheck %s

// CHECK-LABEL: @halves{{$}}
// CHECK: verified
func.func @halves(%x: tensor<?x136xbf16>, %w1: tensor<4x384x136xbf16>,
    %w2: tensor<4x136x192xbf16>, %sizes: tensor<4xi64>, %scale: tensor<?xf32>)
    -> tensor<?x136xbf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, %w1 by %g
      : tensor<?x136xbf16>, tensor<4x384x136xbf16> -> tensor<?x384xbf16>
  %a = moe.activation swiglu(pair %h, row %scale)
      by %g : !moe.groups<4>
      : (tensor<?x384xbf16>, tensor<?xf32>) -> tensor<?x192xbf16>
  %y = moe.grouped_linear %a, %w2 by %g
      : tensor<?x192xbf16>, tensor<4x136x192xbf16> -> tensor<?x136xbf16>
  return %y : tensor<?x136xbf16>
}

// CHECK-LABEL: @interleave_1{{$}}
// CHECK: verified
func.func @interleave_1(%x: tensor<?x136xbf16>, %w1: tensor<4x384x136xbf16>,
    %w2: tensor<4x136x192xbf16>, %b1: tensor<4x384xbf16>,
    %b2: tensor<4x136xbf16>, %sizes: tensor<4xi64>, %scale: tensor<?xf32>)
    -> tensor<?x136xbf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, %w1 by %g bias %b1
      : tensor<?x136xbf16>, tensor<4x384x136xbf16> -> tensor<?x384xbf16>
  %a = moe.activation clamped_qgeglu<limit = 1.5>(pair %h, row %scale)
      by %g : !moe.groups<4> interleave 1
      : (tensor<?x384xbf16>, tensor<?xf32>) -> tensor<?x192xbf16>
  %y = moe.grouped_linear %a, %w2 by %g
      bias %b2 scaled_by %scale : tensor<?xf32>
      : tensor<?x192xbf16>, tensor<4x136x192xbf16> -> tensor<?x136xbf16>
  return %y : tensor<?x136xbf16>
}

// CHECK-LABEL: @interleave_32{{$}}
// CHECK: verified
func.func @interleave_32(%x: tensor<?x136xf16>, %w1: tensor<4x384x136xf16>,
    %w2: tensor<4x136x192xf16>, %b1: tensor<4x384xf16>, %b2: tensor<4x136xf16>,
    %sizes: tensor<4xi64>, %scale: tensor<?xf16>) -> tensor<?x136xf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, %w1 by %g bias %b1
      : tensor<?x136xf16>, tensor<4x384x136xf16> -> tensor<?x384xf16>
  %a = moe.activation swiglu(pair %h, row %scale)
      by %g : !moe.groups<4> interleave 32
      : (tensor<?x384xf16>, tensor<?xf16>) -> tensor<?x192xf16>
  %y = moe.grouped_linear %a, %w2 by %g
      bias %b2 scaled_by %scale : tensor<?xf16>
      : tensor<?x192xf16>, tensor<4x136x192xf16> -> tensor<?x136xf16>
  return %y : tensor<?x136xf16>
}

// CHECK-LABEL: @two_linears{{$}}
// CHECK: verified
func.func @two_linears(%x: tensor<?x136xbf16>, %w1: tensor<4x192x136xbf16>,
    %w3: tensor<4x192x136xbf16>, %w2: tensor<4x136x192xbf16>,
    %b1: tensor<4x192xbf16>, %b3: tensor<4x192xbf16>, %b2: tensor<4x136xbf16>,
    %sizes: tensor<4xi64>, %scale: tensor<?xbf16>) -> tensor<?x136xbf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, %w1 by %g bias %b1
      : tensor<?x136xbf16>, tensor<4x192x136xbf16> -> tensor<?x192xbf16>
  %up = moe.grouped_linear %x, %w3 by %g bias %b3
      : tensor<?x136xbf16>, tensor<4x192x136xbf16> -> tensor<?x192xbf16>
  %a = moe.activation situglu(%h, %up, row %scale)
      by %g : !moe.groups<4>
      : (tensor<?x192xbf16>, tensor<?x192xbf16>, tensor<?xbf16>) -> tensor<?x192xbf16>
  %y = moe.grouped_linear %a, %w2 by %g
      bias %b2 scaled_by %scale : tensor<?xbf16>
      : tensor<?x192xbf16>, tensor<4x136x192xbf16> -> tensor<?x136xbf16>
  return %y : tensor<?x136xbf16>
}

// CHECK-LABEL: @transposed{{$}}
// CHECK: verified
func.func @transposed(%x: tensor<?x136xbf16>, %w1: tensor<4x136x384xbf16>,
    %w2: tensor<4x192x136xbf16>, %b1: tensor<4x384xbf16>,
    %b2: tensor<4x136xbf16>, %sizes: tensor<4xi64>) -> tensor<?x136xbf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, transposed %w1 by %g bias %b1
      : tensor<?x136xbf16>, tensor<4x136x384xbf16> -> tensor<?x384xbf16>
  %a = moe.activation geglu(pair %h)
      by %g : !moe.groups<4>
      : (tensor<?x384xbf16>) -> tensor<?x192xbf16>
  %y = moe.grouped_linear %a, transposed %w2 by %g
      bias %b2
      : tensor<?x192xbf16>, tensor<4x192x136xbf16> -> tensor<?x136xbf16>
  return %y : tensor<?x136xbf16>
}

// CHECK-LABEL: @transposed_interleave_4{{$}}
// CHECK: verified
func.func @transposed_interleave_4(%x: tensor<?x136xf16>,
    %w1: tensor<4x136x384xf16>, %w2: tensor<4x192x136xf16>,
    %sizes: tensor<4xi64>, %scale: tensor<?xf32>) -> tensor<?x136xf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, transposed %w1 by %g
      : tensor<?x136xf16>, tensor<4x136x384xf16> -> tensor<?x384xf16>
  %a = moe.activation reglu(pair %h, row %scale)
      by %g : !moe.groups<4> interleave 4
      : (tensor<?x384xf16>, tensor<?xf32>) -> tensor<?x192xf16>
  %y = moe.grouped_linear %a, transposed %w2 by %g
      : tensor<?x192xf16>, tensor<4x192x136xf16> -> tensor<?x136xf16>
  return %y : tensor<?x136xf16>
}

// CHECK-LABEL: @ungated{{$}}
// CHECK: verified
func.func @ungated(%x: tensor<?x136xbf16>, %w1: tensor<4x192x136xbf16>,
    %w2: tensor<4x136x192xbf16>, %b1: tensor<4x192xbf16>,
    %b2: tensor<4x136xbf16>, %sizes: tensor<4xi64>, %scale: tensor<?xf32>)
    -> tensor<?x136xbf16> {
  %g = moe.groups sizes %sizes : tensor<4xi64>
  %h = moe.grouped_linear %x, %w1 by %g bias %b1
      : tensor<?x136xbf16>, tensor<4x192x136xbf16> -> tensor<?x192xbf16>
  %a = moe.activation tanh_srelu<clamp_scale = 2.0>(%h, row %scale)
      by %g : !moe.groups<4>
      : (tensor<?x192xbf16>, tensor<?xf32>) -> tensor<?x192xbf16>
  %y = moe.grouped_linear %a, %w2 by %g
      bias %b2 scaled_by %scale : tensor<?xf32>
      : tensor<?x192xbf16>, tensor<4x136x192xbf16> -> tensor<?x136xbf16>
  return %y : tensor<?x136xbf16>
}

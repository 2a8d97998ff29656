// Forward, the interpreter reads the functions as they are written here, and so
// checks the hoisting itself.
//
// DEFINE: %{run} = moe-run %s --device=cpu --verify --hoist-row-scales --strict --rows=40
// RUN: %{run} > %t
// RUN: grep 'remark: hoisted' %t | count 6
// RUN: FileCheck %s --check-prefix=FORWARD --implicit-check-not='not hoisted' < %t
// RUN: %{run} --differentiate | FileCheck %s --check-prefix=BACKWARD
//
// RUN: moe-opt %s -o /dev/null --mlir-print-ir-after=moe-plan-buffers \
// RUN:   --moe-to-cuda='target=sm_90a hoist-row-scales=true differentiate=true' 2>&1 \
// RUN:   | %python %S/../Pipelines/Inputs/list_launches.py \
// RUN:   | FileCheck %s --match-full-lines --check-prefix=LAUNCHES

!x = tensor<?x64xbf16>
!h = tensor<?x128xbf16>
!row = tensor<?xf32>
!g = !moe.groups<4>

// The window of the transformers library. A row is masked where %mask > 0.
// FORWARD-LABEL:  @masked{{$}}
// FORWARD:          result0: ok
// BACKWARD-LABEL: @masked_backward
// BACKWARD:         weights.grad: ok
// LAUNCHES:      masked_forward: groups linear_activation linear
// LAUNCHES-NEXT: masked_backward: linear_activation linear wgrad wgrad
func.func @masked(%x: !x, %w1: tensor<4x128x64xbf16>, %w2: tensor<4x64x64xbf16>, %ends: tensor<4xi32>,
                  %mask: !row {moe.frozen}, %weights: tensor<?xbf16>) -> !x {
  %g = moe.groups ends %ends : tensor<4xi32>
  %h = moe.grouped_linear %x, %w1 by %g : !x, tensor<4x128x64xbf16> -> !h
  %a = moe.activation (pair %h, row %mask) : (!h, !row) -> !x {
  ^bb0(%gate: f32, %up: f32, %m: f32):
    %zero = arith.constant 0.0 : f32
    %one = arith.constant 1.0 : f32
    %off = arith.cmpf ogt, %m, %zero : f32
    %kept_gate = arith.select %off, %zero, %gate : f32
    %kept_up = arith.select %off, %zero, %up : f32
    %negated = arith.negf %kept_gate : f32
    %exp = math.exp %negated : f32
    %sum = arith.addf %one, %exp : f32
    %silu = arith.divf %kept_gate, %sum : f32
    %product = arith.mulf %silu, %kept_up : f32
    moe.yield %product : f32
  }
  %y = moe.grouped_linear %a, %w2 by %g : !x, tensor<4x64x64xbf16> -> !x
  %kept = moe.activation (%y, row %mask) : (!x, !row) -> !x {
  ^bb0(%in: f32, %m: f32):
    %zero = arith.constant 0.0 : f32
    %off = arith.cmpf ogt, %m, %zero : f32
    %value = arith.select %off, %zero, %in : f32
    moe.yield %value : f32
  }
  %out = moe.activation (%kept, row %weights) by %g : !g : (!x, tensor<?xbf16>) -> !x {
  ^bb0(%in: f32, %s: f32):
    %value = arith.mulf %in, %s : f32
    moe.yield %value : f32
  }
  return %out : !x
}

!f = tensor<?x8xf32>
!w = tensor<4x8x8xf32>
!b = tensor<4x8xf32>

// In f32 the tolerance leaves no room for a wrong bias.
// FORWARD-LABEL:  @biased{{$}}
// FORWARD:          result0: ok
// BACKWARD-LABEL: @biased_backward
// BACKWARD:         s.grad: ok
func.func @biased(%x: !f, %w: !w, %b: !b, %g: !g, %s: !row) -> !f {
  %a = moe.activation srelu(%x) by %g : !g : (!f) -> !f
  %y = moe.grouped_linear %a, %w by %g bias %b : !f, !w -> !f
  %out = moe.activation (row %s, %y) by %g : !g : (!row, !f) -> !f {
  ^bb0(%row: f32, %in: f32):
    %value = arith.mulf %row, %in : f32
    moe.yield %value : f32
  }
  return %out : !f
}

// FORWARD-LABEL:  @chained{{$}}
// FORWARD:          result0: ok
// BACKWARD-LABEL: @chained_backward
// BACKWARD:         t.grad: ok
func.func @chained(%x: !f, %w: !w, %b: !b, %g: !g, %own: !row, %s: !row, %t: !row) -> !f {
  %a = moe.activation srelu(%x) by %g : !g : (!f) -> !f
  %y = moe.grouped_linear %a, %w by %g bias %b scaled_by %own : !row : !f, !w -> !f
  %divided = moe.activation (%y, row %s) by %g : !g : (!f, !row) -> !f {
  ^bb0(%in: f32, %row: f32):
    %exp = math.exp %row : f32
    %value = arith.divf %in, %exp : f32
    moe.yield %value : f32
  }
  %out = moe.activation (%divided, row %s, row %t) by %g : !g : (!f, !row, !row) -> !f {
  ^bb0(%in: f32, %first: f32, %second: f32):
    %less = arith.cmpf olt, %first, %second : f32
    %negated = arith.negf %in : f32
    %product = arith.mulf %in, %second : f32
    %value = arith.select %less, %negated, %product : f32
    moe.yield %value : f32
  }
  return %out : !f
}

// FORWARD-LABEL:  @masked_groups{{$}}
// FORWARD:          result0: ok{{.*}}, 0 of {{[1-9][0-9]*}} dead rows written
// BACKWARD-LABEL: @masked_groups_backward
// BACKWARD:         s.grad: ok
func.func @masked_groups(%x: !f, %w: !w, %b: !b, %g: !moe.groups<4, masked>, %s: !row) -> !f {
  %a = moe.activation srelu(%x) : (!f) -> !f
  %y = moe.grouped_linear %a, %w by masked %g bias %b : !f, !w -> !f
  %out = moe.activation (%y, row %s) by %g : !moe.groups<4, masked> : (!f, !row) -> !f {
  ^bb0(%in: f32, %row: f32):
    %tanh = math.tanh %row : f32
    %value = arith.mulf %in, %tanh : f32
    moe.yield %value : f32
  }
  return %out : !f
}

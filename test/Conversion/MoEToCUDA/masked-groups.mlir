// Every kernel that takes masked groups knows of their gaps.

// RUN: moe-opt %s --moe-set-target='target=sm_90a' --moe-split-launches | FileCheck %s

// DEFINE: %{train} = moe-opt %s --moe-to-cuda='target=sm_90a differentiate=true keep-primal=false recipe=fp8_row'
// RUN: %{train} 2> /dev/null | grep '[.]spec(.* groups=4' | grep -v height= > %t
// RUN: grep kind=wgrad %t
// RUN: not grep -v gaps=true %t

// RUN: moe-opt %s --moe-to-cuda='target=sm_90a backend=cudnn' -o /dev/null 2>&1 | FileCheck %s --check-prefix=CUDNN
// CUDNN: remark: backend hopper runs moe.grouped_linear, since cudnn declines: cuDNN takes no masked groups

!x = tensor<?x256xbf16>
!w = tensor<4x256x256xbf16>
!g = !moe.groups<4, masked>

// The copy of a result that is returned twice skips the dead rows too.
// CHECK:       kernel @groups "kind=groups arch=sm_90a groups=4 type=i32 gaps=true"
// CHECK:       kernel @linear {{.*}} gaps=true
// CHECK:       kernel @activation "{{.*}} groups=4 gaps=true
// CHECK:       kernel @[[COPY:activation_[0-9]+]] "{{.*}} groups=4 gaps=true
// CHECK-LABEL: func @twice(
// CHECK:         %[[G:.*]] = moe_launch.call @groups
// CHECK:         %[[A:.*]] = moe_launch.call @activation
// CHECK-NEXT:    moe_launch.call @[[COPY]] rows %{{.*}} (%[[G]], %[[A]])
func.func @twice(%x: !x, %w: !w, %counts: tensor<4xi32>) -> (!x, !x) {
  %g = moe.groups counts %counts : tensor<4xi32>
  %h = moe.grouped_linear %x, %w by masked %g : !x, !w -> !x
  %a = moe.activation relu(%h) by %g : !g : (!x) -> !x
  return %a, %a : !x, !x
}

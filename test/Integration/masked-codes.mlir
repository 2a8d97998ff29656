// Conversions by masked groups leave the codes and scales of dead rows alone.
//
// RUN: moe-run %s --device=cpu --verify --rows=60 | FileCheck %s

!x = tensor<?x144xbf16>
!blocks = !moe.quantized<?x144, fp8_1x128>
!whole = !moe.quantized<?x144, fp8_tensor>
!panels = !moe.quantized<?x144, fp8_tensor, token_major 3>
!m = !moe.groups<3, masked>

// CHECK:      result0: ok: 0 codes and 0 scales differ, tolerance 0, 0 of {{[0-9]+}} dead rows written
// CHECK-NEXT: result1: ok: 0 codes and 0 scales differ, tolerance 0, 0 of {{[0-9]+}} dead rows written
// CHECK-NEXT: result2: ok: 0 codes and 0 scales differ, tolerance 0{{$}}
// CHECK-NEXT: result3: ok: {{.*}}, 0 of {{[0-9]+}} dead rows written
func.func @convert(%x: !x, %q: !blocks, %m: !m) -> (!blocks, !whole, !panels, !x) {
  %0 = moe.quantize %x by %m : !m : !x -> !blocks
  %1 = moe.quantize %x by %m : !m : !x -> !whole
  %2 = moe.relayout %1 by %m : !m : !whole -> !panels
  %3 = moe.dequantize %q by %m : !m : !blocks -> !x
  return %0, %1, %2, %3 : !blocks, !whole, !panels, !x
}

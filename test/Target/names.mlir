// RUN: moe-opt %s --moe-set-target='target=cpu' | FileCheck %s --check-prefix=CPU
// CPU: moe.target = #moe.target<arch = "cpu">

// RUN: moe-opt %s --moe-set-target='target=sm_90a backend=hopper' -o %t
// RUN: FileCheck %s --check-prefix=HOPPER < %t
// HOPPER: #moe.target<arch = "sm_90a", shared_memory = 232448, features = ["tma", "wgmma"]>

// The option wins over the module's target.
// RUN: moe-opt %t --moe-set-target='target=cpu' | FileCheck %s --check-prefix=CPU

// RUN: not moe-opt %s --moe-fuse 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: error: no target: pass one, as in target=sm_90a

// RUN: not moe-opt %s --moe-fuse='target=h100' 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: unknown target 'h100': expected cpu or a GPU architecture such as sm_90a

// RUN: not moe-opt %s --moe-fuse='target=sm_80' 2>&1 | FileCheck %s --check-prefix=UNSERVED -DARCH=sm_80
// RUN: not moe-opt %s --moe-fuse='target=sm_100a' 2>&1 | FileCheck %s --check-prefix=UNSERVED -DARCH=sm_100a
// UNSERVED: error: no backend serves target '[[ARCH]]' yet; the targets with one are sm_90a, cpu

// RUN: not moe-opt %s --moe-fuse='target=cpu backend=hopper' 2>&1 | FileCheck %s --check-prefix=MISMATCH
// MISMATCH: error: backend 'hopper' needs target 'sm_90a', but got 'cpu'

// RUN: not moe-opt %s --moe-fuse='target=sm_90a backend=cudnn' 2>&1 | FileCheck %s --check-prefix=BACKEND
// BACKEND: error: there is no backend 'cudnn': expected one of auto, hopper, cpu

module {}

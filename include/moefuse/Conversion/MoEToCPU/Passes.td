//===- Passes.td - Lowers the moe dialect for the CPU ---------------------===//

#ifndef MOEFUSE_CONVERSION_MOETOCPU_PASSES_TD
#define MOEFUSE_CONVERSION_MOETOCPU_PASSES_TD

include "mlir/Pass/PassBase.td"

def MoEToLinalgPass : Pass<"moe-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Lowers moe ops to linalg on tensors (unstable)";
  let description = [{
    Each op becomes a loop over its groups, which fills in slices of a zeroed
    result, so dead rows are never read. A groups value becomes the tensor of
    starts and lengths that the runtime's ABI describes, and a routing its table.
    The runtime fills both.

    A `#moe.per_expert` tensor becomes a memref of matrices. For such a result,
    the function takes one more argument, fills it and returns it.

    A quantized value becomes its codes, its scales and any global scales, with
    i8 for all but f32. Integer arithmetic rounds to FP8 and FP4 and back.
    Linears and wgrads dequantize their operands first, a weight one expert at a
    time, and multiply their sums by global scales. Quantized arguments and static
    scales become memrefs. Token-major results, and masked activations that may
    be in place, get a destination as above. So does a result under masked
    groups, which takes a copy of the live rows.

    Each public function gains a last result, an i32 status, which is that of
    the first groups value with bad sizes or ids. Private functions are removed;
    calls and `moe.fused` must have been inlined.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::bufferization::BufferizationDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

def BufferizeEntriesPass : Pass<"moe-bufferize-entries", "::mlir::ModuleOp"> {
  let summary = "Bufferizes into the caller's strided buffers (unstable)";
  let description = [{
    Tensor arguments become read-only memrefs, and tensor results become
    trailing memref arguments, which are computed in place where possible.
    A returned memref argument moves among them. Upstream's one-shot
    bufferization does the rest.
  }];
  let dependentDialects = ["::mlir::bufferization::BufferizationDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::memref::MemRefDialect"];
}

def FreeTemporariesPass : Pass<"moe-free-temporaries", "::mlir::ModuleOp"> {
  let summary = "Frees the buffers between ops after their last use (unstable)";
  let description = [{
    Takes each allocation that is outside all loops and branches, and marks it
    so that upstream's deallocation pipeline sees only to the others. That would
    hold them all until the return, and compare each with every other.
  }];
  let dependentDialects = ["::mlir::bufferization::BufferizationDialect"];
}

def HostToLLVMPass : Pass<"moe-host-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lowers CPU code to the LLVM dialect and the C ABI (unstable)";
  let description = [{
    Takes `arith`, `math`, `memref` and `cf` ops, `scf.for` and `scf.if`, in
    functions from memrefs to a status. Each public function becomes its two C
    symbols, and each distinct nest of loops an internal function. Math functions
    come from libm, and bf16 conversions become integer arithmetic, which needs
    no compiler runtime. If an allocation fails, the function frees the others
    and returns `MOEFUSE_RT_FAILED`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::LLVM::LLVMDialect"];
}

#endif // MOEFUSE_CONVERSION_MOETOCPU_PASSES_TD

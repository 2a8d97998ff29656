//===- Passes.td - From StableHLO to the moe dialect ----------------------===//

#ifndef MOEFUSE_CONVERSION_STABLEHLOTOMOE_PASSES_TD
#define MOEFUSE_CONVERSION_STABLEHLOTOMOE_PASSES_TD

include "mlir/Pass/PassBase.td"

def ImportStableHLOPass : Pass<"moe-import-stablehlo", "::mlir::ModuleOp"> {
  let summary = "Turns JAX's ragged dots, and the elementwise ops around them, "
                "into moe ops";
  let description = [{
    Reads StableHLO and CHLO in generic form, as unregistered ops. A ragged dot
    becomes a `moe.grouped_linear` or a `moe.grouped_wgrad`, and the elementwise
    ops between two become one `moe.activation`. What has no such form stays,
    with a remark that says why. A malformed op is an error.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::moe::MoEDialect"];
  let options = [
    Option<"strict", "strict", "bool", "false",
           "Make whatever is not imported an error">,
    Option<"roundDots", "round-dots", "bool", "false",
           "Import a dot whose preferred_element_type is wider than its "
           "operands, by rounding its result to their type">
  ];
}

#endif // MOEFUSE_CONVERSION_STABLEHLOTOMOE_PASSES_TD

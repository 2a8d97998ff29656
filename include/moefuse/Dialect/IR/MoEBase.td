//===- MoEBase.td - The moe dialect, its types and attributes -------------===//

#ifndef MOEFUSE_DIALECT_IR_MOEBASE_TD
#define MOEFUSE_DIALECT_IR_MOEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def MoE_Dialect : Dialect {
  let name = "moe";
  let cppNamespace = "::mlir::moe";
  let summary = "The expert MLP of Mixture-of-Experts models";
  let description = [{
    Rows are sorted by expert, and a `!moe.groups` value says which rows belong
    to which. The row count is the only dimension that may be dynamic, and all
    tensors used with one groups value have the same row count. Rows past the
    last group are *dead*: they may hold anything, they affect nothing, and
    results are zero there.

    Tensors hold bf16, f16 or f32, have no encoding but `#moe.per_expert`, and
    have positive extents apart from the row count. The tensors of one op spell
    their row count alike: all `?`, or all the same number.

    A public function takes and returns tensors and groups values. Its name is
    letters, digits and underscores, since `@f` becomes the C symbol
    `moefuse_f`. Calls to private functions are inlined.

    A function's arguments and results may carry these attributes. All but the
    first steer [differentiation](training.md).

    | Attribute | Stands on | Meaning |
    |---|---|---|
    | `moe.name = "x"` | any argument or result | The name that callers see. No two arguments share one, nor two results. |
    | `moe.frozen` | any argument or result | An argument gets no gradient. None flows from a result. |
    | `moe.grad_type = f32` | a weight | Its gradient holds this type: bf16, f16 or f32. |
    | `moe.grad_accumulate` | a weight | Its gradient is added to a tensor that the caller gives. |
    | `moe.grad_delayed` | a weight or a bias | A function of its own computes its gradient. |

    Bytecode carries the dialect's version, which is 1. A build refuses versions
    newer than its own.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    /// The attributes of a function's arguments and results.
    static constexpr ::llvm::StringLiteral nameAttrName = "moe.name";
    static constexpr ::llvm::StringLiteral frozenAttrName = "moe.frozen";
    static constexpr ::llvm::StringLiteral gradTypeAttrName = "moe.grad_type";
    static constexpr ::llvm::StringLiteral gradAccumulateAttrName =
        "moe.grad_accumulate";
    static constexpr ::llvm::StringLiteral gradDelayedAttrName =
        "moe.grad_delayed";
  }];
}

def MoE_GroupsType : TypeDef<MoE_Dialect, "Groups"> {
  let mnemonic = "groups";
  let summary = "A start and a length for each group of rows";
  let description = [{
    `!moe.groups<8>` divides rows into 8 groups. The count is at least 1.
  }];
  let parameters = (ins "int64_t":$count);
  let assemblyFormat = "`<` $count `>`";
  let genVerifyDecl = 1;
}

def MoE_GroupsEncoding : I32Enum<"GroupsEncoding",
    "How a tensor describes the groups", [
  I32EnumCase<"Sizes", 0, "sizes">,
  I32EnumCase<"Ends", 1, "ends">
]> {
  let cppNamespace = MoE_Dialect.cppNamespace;
}
def MoE_GroupsEncodingAttr
    : EnumAttr<MoE_Dialect, MoE_GroupsEncoding, "encoding"> {
  let assemblyFormat = "`<` $value `>`";
}

def MoE_Role : I32Enum<"Role",
    "How a tensor maps onto an activation's rows and columns", [
  I32EnumCase<"Each", 0, "each">,
  I32EnumCase<"Pair", 1, "pair">,
  I32EnumCase<"Row", 2, "row">,
  I32EnumCase<"Group", 3, "group">
]> {
  let cppNamespace = MoE_Dialect.cppNamespace;
}
def MoE_RoleAttr : EnumAttr<MoE_Dialect, MoE_Role, "role"> {
  let assemblyFormat = "`<` $value `>`";
}
def MoE_RoleArrayAttr : TypedArrayAttrBase<MoE_RoleAttr, "one role for each">;

def MoE_PerExpertAttr : AttrDef<MoE_Dialect, "PerExpert"> {
  let mnemonic = "per_expert";
  let summary = "The encoding of a weight with one allocation for each expert";
  let description = [{
    `tensor<8x512x256xbf16, #moe.per_expert>` is 8 matrices that lie anywhere,
    all with the same strides. In the C ABI its `data` points to a host array of
    their 8 addresses, and its first stride is ignored.

    Only these may have the encoding: a function argument that is the weight of
    a `moe.grouped_linear` or the addend of a `moe.grouped_wgrad`, and a result
    of `moe.grouped_wgrad` that is returned.
  }];
}

def MoE_TargetAttr : AttrDef<MoE_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "What the passes may assume about the device (unstable)";
  let description = [{
    Stands on the module as `moe.target`. Passes read it and never probe a
    device. `shared_memory` is the most that one thread block may use, in bytes.

    ```mlir
    #moe.target<arch = "sm_90a", shared_memory = 232448, features = ["tma"]>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$arch,
                        DefaultValuedParameter<"int64_t", "0">:$shared_memory,
                        OptionalParameter<"::mlir::ArrayAttr">:$features);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The name under which a module holds its target.
    static constexpr ::llvm::StringLiteral moduleAttrName = "moe.target";

    bool hasFeature(::llvm::StringRef feature) const;
  }];
}

#endif // MOEFUSE_DIALECT_IR_MOEBASE_TD

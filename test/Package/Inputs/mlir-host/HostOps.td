include "moefuse/Dialect/IR/MoEOps.td"

def Host_Dialect : Dialect { let name = "host"; }

def Host_BalanceOp : Op<Host_Dialect, "balance"> {
  let arguments = (ins MoE_GroupsType:$groups);
}

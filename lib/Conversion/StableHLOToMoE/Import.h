//===- Import.h - The stages of moe-import-stablehlo ------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_IMPORT_H
#define MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_IMPORT_H

#include "GenericOp.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"

namespace mlir::moe::hlo {

class Integers;
class Steps;

/// Whether `function`, or one that it refers to, holds a ragged dot.
bool reachesRaggedDot(Operation *function, const SymbolTable &symbols);

/// Inlines the calls in `block`, and those that this brings, while the `budget`
/// of copied ops lasts.
void inlineCalls(Block &block, const SymbolTable &symbols, int64_t &budget,
                 Findings &findings);

/// Erases the private functions that nothing else in `module` reaches. Unlike
/// symbol-dce, this sees the references among unregistered ops' properties.
void eraseUnreachedFunctions(ModuleOp module, SymbolTable &symbols);

/// For a module that holds no more StableHLO. Gives its functions, arguments
/// and results JAX's names, and drops the attributes that were meant for XLA.
void adoptInterface(ModuleOp module);

/// Turns the ragged dots of `block` into linears and wgrads. `mayRound` lets a
/// linear round a result that the dot would not.
void importRaggedDots(Block &block, bool mayRound, Findings &findings);

/// Gives an activation to each step that comes from a linear or goes into a
/// GEMM, if something other than a step uses it. The steps stay.
SmallVector<Operation *> buildActivations(Block &block, const Steps &steps,
                                          const Integers &integers,
                                          Findings &findings);

/// Gives an activation the groups of its linears, if no result changes by it.
void skipDeadRows(Operation *activation);

} // namespace mlir::moe::hlo

#endif // MOEFUSE_LIB_CONVERSION_STABLEHLOTOMOE_IMPORT_H

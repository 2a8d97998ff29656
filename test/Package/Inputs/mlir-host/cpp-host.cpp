// Fuses a file in a context of its own, and reads the result as C++ ops.

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Dialect/Transforms/Passes.h"
#include "moefuse/Pipelines/Pipelines.h"

using namespace mlir;

int main(int, char **argv) {
  DialectRegistry registry;
  moe::registerMoEDialects(registry);
  MLIRContext context(registry);
  auto module = parseSourceFile<ModuleOp>(argv[1], &context);
  if (!module)
    return 1;

  moe::FusePassOptions options;
  options.target = "sm_90a";
  options.strict = true;
  PassManager passes(&context);
  passes.addPass(moe::createFusePass(options));
  if (failed(passes.run(*module)))
    return 1;

  module->walk([](moe::GroupedLinearOp linear) {
    llvm::outs() << linear.getWeight().getType() << " runs on "
                 << linear->getParentOfType<moe::FusedOp>().getBackend()
                 << "\n";
  });
}

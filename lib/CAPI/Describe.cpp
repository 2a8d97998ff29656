//===- Describe.cpp - A program as JSON -----------------------------------===//

#include "Describe.h"

#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

static json::Array describeParameters(ArrayRef<Parameter> parameters) {
  json::Array list;
  for (const Parameter &parameter : parameters) {
    json::Array shape(parameter.shape);
    if (parameter.rowsOf)
      shape.front() = json::Object{{"rows_of", *parameter.rowsOf}};
    json::Object fields{{"name", parameter.name},
                        {"dtype", getName(parameter.type)},
                        {"shape", std::move(shape)}};
    if (parameter.isPerExpert)
      fields["per_expert"] = true;
    if (parameter.addend)
      fields["addend"] = *parameter.addend;
    list.push_back(std::move(fields));
  }
  return list;
}

std::string moe::describe(const Program &program,
                          ArrayRef<moefuse::rt::KernelBuild> built) {
  json::Array functions, remarks, kernels;
  for (const Function &function : program.getFunctions()) {
    const Signature &signature = function.getSignature();
    functions.push_back(json::Object{
        {"name", signature.name},
        {"arguments", describeParameters(signature.getArguments())},
        {"results", describeParameters(signature.getResults())}});
  }
  for (const Remark &remark : program.getRemarks())
    remarks.push_back(json::Object{{"kind", remark.kind},
                                   {"location", remark.location},
                                   {"message", remark.message}});
  for (auto [index, kernel] : llvm::enumerate(program.getKernels())) {
    json::Object fields{{"name", program.getKernelNames()[index]},
                        {"spec", kernel.spec},
                        {"region", kernel.region}};
    if (!built.empty()) {
      fields["source"] = built[index].source;
      fields["log"] = built[index].log;
      fields["cached"] = built[index].wasCached;
    }
    kernels.push_back(std::move(fields));
  }

  std::string text;
  llvm::raw_string_ostream(text)
      << json::Value(json::Object{{"functions", std::move(functions)},
                                  {"remarks", std::move(remarks)},
                                  {"kernels", std::move(kernels)},
                                  {"fused_ir", program.getFusedIR()}});
  return text;
}

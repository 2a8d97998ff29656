//===- Flags.cpp - The command line of moe-run ----------------------------===//

#include "Flags.h"

#include "Support/CommandLine.h"
#include "moefuse/Execution/Error.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;
using namespace mlir::moe;
namespace cl = llvm::cl;

/// Fails if `flag` came with one of `others`, which it would make meaningless.
static Error
checkExcludes(const cl::Option &flag,
              ArrayRef<std::reference_wrapper<cl::Option>> others) {
  for (const cl::Option &other : others)
    if (flag.getNumOccurrences() && other.getNumOccurrences())
      return invalidArgument("--{0} cannot be combined with --{1}", flag.ArgStr,
                             other.ArgStr);
  return Error::success();
}

Expected<Flags> moe::parseFlags(int argc, char **argv,
                                PipelineOptions &pipeline) {
  // Not globals: in a wheel, this code is in the library that Python loads.
  static cl::OptionCategory running("Running"), data("Inputs and outputs"),
      compiling("Compiling");
  static cl::opt<std::string> file(cl::Positional, cl::Required,
                                   cl::desc("<file.mlir>"), cl::cat(running));
  static cl::opt<std::string> entry(
      "entry", cl::cat(running), cl::value_desc("name"),
      cl::desc("The function to run (default: every public one)"));
  static cl::opt<Device> device(
      "device", cl::cat(running), cl::init(Device::Auto),
      cl::desc("Where to run"),
      cl::values(clEnumValN(Device::Auto, "auto",
                            "The GPU if it is supported, or else the CPU"),
                 clEnumValN(Device::CPU, "cpu", "The CPU"),
                 clEnumValN(Device::CUDA, "cuda", "CUDA device 0")));
  static cl::opt<std::string> target(
      "target", cl::cat(running), cl::value_desc("target"),
      cl::desc("Run on the GPU, but compile for a target such as compute_80"));
  static cl::opt<bool> verify(
      "verify", cl::cat(running),
      cl::desc("Compare the results with a float64 interpreter's"));
  static cl::opt<bool> benchmark("benchmark", cl::cat(running),
                                 cl::desc("Time warm calls"));
  static cl::opt<bool> inPlace(
      "in-place", cl::cat(running),
      cl::desc(
          "Pass one buffer as both a result and its addend or destination"));
  static cl::opt<std::string> precompile(
      "precompile", cl::cat(running), cl::value_desc("target"),
      cl::desc("Only fill the kernel cache for a target, such as sm_90a"));

  static cl::opt<std::string> inputs(
      "inputs", cl::cat(data), cl::value_desc("file"),
      cl::desc("Read the arguments, by name, from a safetensors file"));
  static cl::opt<std::string> outputs(
      "outputs", cl::cat(data), cl::value_desc("file"),
      cl::desc("Write the results to a safetensors file"));
  static cl::opt<uint64_t> seed("seed", cl::cat(data),
                                cl::desc("The seed of random inputs"));
  static cl::opt<int64_t> rows("rows", cl::cat(data),
                               cl::desc("The row count of random inputs"));
  static cl::list<int64_t> groupSizes(
      "group-sizes", cl::cat(data), cl::CommaSeparated, cl::value_desc("n,..."),
      cl::desc("The group sizes of random inputs"));

  addPipelineFlags(pipeline, compiling);

  addVersionPrinter();
  cl::HideUnrelatedOptions({&running, &data, &compiling});
  cl::ParseCommandLineOptions(argc, argv, "Compiles and runs a moe function\n");

  if (Error error = checkExcludes(inputs, {seed, rows, groupSizes}))
    return error;
  if (Error error = checkExcludes(
          precompile, {entry, device, target, verify, benchmark, inPlace,
                       inputs, outputs, seed, rows, groupSizes}))
    return error;
  if (Error error =
          checkNotEmpty({&entry, &target, &precompile, &inputs, &outputs}))
    return error;
  if (!target.empty()) {
    if (target == "cpu" || device == Device::CPU)
      return invalidArgument("--target is for a GPU; --device=cpu needs none");
    device = Device::CUDA;
  }

  RandomOptions random{seed, std::nullopt, groupSizes};
  if (rows.getNumOccurrences())
    random.rows = rows;
  return Flags{file,   entry,  inputs, outputs,   precompile, target,
               device, random, verify, benchmark, inPlace};
}

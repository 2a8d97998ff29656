//===- RandomInputs.cpp - Seeded arguments for any function ---------------===//

#include "RandomInputs.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "moefuse/Analysis/RowCounts.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Execution/Error.h"
#include "llvm/Support/Parallel.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::moe;

/// A few tiles' worth, and a multiple of no tile's height.
constexpr int64_t kDefaultRows = 701;

namespace {
/// Element `index` of a SplitMix64 sequence: the same on every platform, and in
/// any order.
class RandomSequence {
public:
  RandomSequence(uint64_t seed, uint64_t stream)
      : start(mix(mix(seed) + stream)) {}

  uint64_t operator[](uint64_t index) const {
    return mix(start + (index + 1) * 0x9e3779b97f4a7c15);
  }

  /// The sum of four uniform values, with mean 0 and variance 1.
  double getBellShaped(uint64_t index) const {
    uint64_t bits = (*this)[index];
    auto sum = static_cast<double>((bits & 0xffff) + (bits >> 16 & 0xffff) +
                                   (bits >> 32 & 0xffff) + (bits >> 48));
    return (sum / 0xffff - 2) * std::sqrt(3.0);
  }

private:
  static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  uint64_t start;
};

class InputMaker {
public:
  InputMaker(FunctionOpInterface function, const Signature &signature,
             const RandomOptions &options, raw_ostream &log)
      : function(function), signature(signature), options(options), log(log) {}

  Expected<std::vector<Tensor>> make();

private:
  Expected<int64_t> chooseRows() const;
  Error fillGroups(BlockArgument argument, const RowCounts &rowCounts);
  void fillFloats(BlockArgument argument);
  /// How many leading rows of its operand `use` may read.
  int64_t getRowsRead(OpOperand &use) const;

  FunctionOpInterface function;
  const Signature &signature;
  const RandomOptions &options;
  raw_ostream &log;
  std::vector<Tensor> tensors;
  /// The live rows of each groups value.
  DenseMap<Value, int64_t> liveRows;
};
} // namespace

/// Leaves a sixteenth of the rows dead and, if there are several groups, one of
/// them empty.
static std::vector<int64_t> makeRaggedSizes(int64_t count, int64_t rows,
                                            const RandomSequence &random) {
  int64_t live = rows - rows / 16;
  std::vector<int64_t> sizes;
  for (int64_t cut = 0; cut < count - 2; ++cut)
    sizes.push_back(random[cut] % (live + 1));
  sizes.push_back(live);
  llvm::sort(sizes);
  std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
  if (count > 1)
    sizes.insert(sizes.begin() + random[count] % count, 0);
  return sizes;
}

static bool isGroupsSource(Value argument) {
  return isa<GroupsType>(argument.getType()) ||
         llvm::any_of(argument.getUsers(), llvm::IsaPred<GroupsOp>);
}

Error InputMaker::fillGroups(BlockArgument argument,
                             const RowCounts &rowCounts) {
  unsigned number = argument.getArgNumber();
  StringRef name = signature.parameters[number].name;
  Tensor &tensor = tensors[number];
  bool isTable = isa<GroupsType>(argument.getType());

  SmallVector<Value> groupsValues;
  bool hasEnds = false;
  if (isTable)
    groupsValues.push_back(argument);
  for (Operation *user : argument.getUsers()) {
    auto op = dyn_cast<GroupsOp>(user);
    if (!op)
      continue;
    bool readsEnds = op.getEncoding() == GroupsEncoding::Ends;
    if (!groupsValues.empty() && readsEnds != hasEnds)
      return invalidArgument("cannot make up '{0}', which is read as sizes and "
                             "as ends; pass --inputs",
                             name);
    hasEnds = readsEnds;
    groupsValues.push_back(op);
  }

  std::optional<int64_t> rows;
  for (Value groups : groupsValues)
    if (std::optional<RowCount> count = rowCounts.lookup(groups))
      rows = std::min(rows.value_or(INT64_MAX),
                      count->constant
                          ? *count->constant
                          : tensors[count->argument.getArgNumber()].getRows());

  int64_t count = tensor.getRows() - isTable;
  std::vector<int64_t> sizes = options.groupSizes;
  if (sizes.empty())
    sizes = makeRaggedSizes(count, rows.value_or(0), {options.seed, number});
  if (static_cast<int64_t>(sizes.size()) != count)
    return invalidArgument(
        "--group-sizes must list {0} sizes for '{1}', but lists {2}", count,
        name, sizes.size());

  int64_t end = 0;
  for (auto [group, size] : llvm::enumerate(sizes)) {
    if (isTable) {
      tensor.storeInteger(2 * group, end);
      tensor.storeInteger(2 * group + 1, size);
    } else {
      tensor.storeInteger(group, hasEnds ? end + size : size);
    }
    end += size;
  }
  if (isTable) {
    tensor.storeInteger(2 * count, end);
    tensor.storeInteger(2 * count + 1, rows.value_or(end) - end);
  }
  for (Value groups : groupsValues)
    liveRows[groups] = std::max<int64_t>(end, 0);

  constexpr size_t shown = 16;
  log << llvm::formatv("  {0}: groups of {1}{2} in {3} rows\n", name,
                       llvm::iterator_range(ArrayRef(sizes).take_front(shown)),
                       sizes.size() > shown ? ", ..." : "", rows.value_or(0));
  return Error::success();
}

int64_t InputMaker::getRowsRead(OpOperand &use) const {
  Value groups;
  unsigned index = use.getOperandNumber();
  if (auto linear = dyn_cast<GroupedLinearOp>(use.getOwner())) {
    if (use.get() != linear.getWeight() && use.get() != linear.getBias())
      groups = linear.getGroups();
  } else if (auto wgrad = dyn_cast<GroupedWgradOp>(use.getOwner())) {
    if (wgrad.isPerRow(use))
      groups = wgrad.getGroups();
  } else if (auto activation = dyn_cast<ActivationOp>(use.getOwner())) {
    if (activation.getInputRole(index) != Role::Group)
      groups = activation.getGroups();
  }
  return liveRows.lookup_or(groups, INT64_MAX);
}

void InputMaker::fillFloats(BlockArgument argument) {
  Tensor &tensor = tensors[argument.getArgNumber()];
  double deviation = 1;
  int64_t rowsRead = 0;
  for (OpOperand &use : argument.getUses()) {
    rowsRead = std::max(rowsRead, getRowsRead(use));
    auto linear = dyn_cast<GroupedLinearOp>(use.getOwner());
    if (linear && linear.getWeight() == argument)
      deviation = 1 / std::sqrt(static_cast<double>(linear.getInFeatures()));
  }
  rowsRead = std::min(rowsRead, tensor.getRows());

  RandomSequence random(options.seed, argument.getArgNumber());
  int64_t rowSize = tensor.getRowSize();
  llvm::parallelFor(0, rowsRead, [&](int64_t row) {
    for (int64_t i = row * rowSize; i < (row + 1) * rowSize; ++i)
      tensor.store(i, deviation * random.getBellShaped(i));
  });
  tensor.poison(rowsRead);
}

Expected<int64_t> InputMaker::chooseRows() const {
  int64_t total = 0;
  for (int64_t size : options.groupSizes) {
    if (!llvm::isInt<32>(size) || !llvm::isInt<32>(total + size))
      return invalidArgument(
          "--group-sizes and their sums must fit in 32 bits, but {0} does not",
          size);
    total += size;
  }
  if (!options.rows)
    return options.groupSizes.empty() ? kDefaultRows : std::abs(total);
  if (*options.rows < 0 || *options.rows > moefuse::kMaxRows)
    return invalidArgument("--rows must be from 0 to {0}, but is {1}",
                           moefuse::kMaxRows, *options.rows);
  if (llvm::none_of(signature.getArguments(),
                    [](const Parameter &p) { return p.rowsOf.has_value(); }))
    return invalidArgument(
        "--rows needs a dynamic row count, but @{0} has none", signature.name);
  return *options.rows;
}

Expected<std::vector<Tensor>> InputMaker::make() {
  Expected<int64_t> rows = chooseRows();
  if (!rows)
    return rows.takeError();
  if (!options.groupSizes.empty() &&
      llvm::none_of(function.getArguments(), isGroupsSource))
    return invalidArgument("--group-sizes needs groups, but @{0} uses none",
                           signature.name);
  FailureOr<RowCounts> rowCounts = RowCounts::compute(function);
  if (failed(rowCounts))
    return invalidArgument("the row counts of @{0} conflict", signature.name);

  for (const Parameter &parameter : signature.getArguments()) {
    SmallVector<int64_t> shape = parameter.shape;
    if (parameter.rowsOf)
      shape.front() = *rows;
    if (Error error = Tensor::create(parameter.type, shape)
                          .moveInto(tensors.emplace_back()))
      return error;
  }
  for (BlockArgument argument : function.getArguments())
    if (isGroupsSource(argument))
      if (Error error = fillGroups(argument, *rowCounts))
        return error;
  for (BlockArgument argument : function.getArguments())
    if (!isGroupsSource(argument))
      fillFloats(argument);
  return std::move(tensors);
}

Expected<std::vector<Tensor>>
moe::makeRandomInputs(ModuleOp module, const Signature &signature,
                      const RandomOptions &options, raw_ostream &log) {
  // Without calls, an argument's uses say what it is.
  OwningOpRef<ModuleOp> inlined = module.clone();
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  passes.addPass(createInlinerPass());
  if (failed(passes.run(*inlined)))
    return invalidArgument("cannot inline the calls of @{0}", signature.name);
  auto function = inlined->lookupSymbol<FunctionOpInterface>(signature.name);
  return InputMaker(function, signature, options, log).make();
}

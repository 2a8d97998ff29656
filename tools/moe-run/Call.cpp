//===- Call.cpp - A function bound to its buffers -------------------------===//

#include "Call.h"

#include "moefuse/Execution/Error.h"

#include <chrono>

using namespace mlir;
using namespace mlir::moe;
namespace rt = moefuse::rt;

static Expected<Tensor> createPoisoned(DataType type, ArrayRef<int64_t> shape) {
  Expected<Tensor> tensor = Tensor::create(type, shape);
  if (tensor)
    tensor->poison();
  return tensor;
}

Expected<void *> Call::place(const Tensor &tensor) {
  MutableArrayRef<char> bytes = tensor.getBytes();
  if (bytes.empty())
    return nullptr;
  if (!onGPU) {
    allocations.push_back(std::make_shared<Tensor>(tensor));
    return bytes.data();
  }
  void *address = nullptr;
  if (Error error = checkRuntime(rt::allocateOnDevice(bytes.size(), &address)))
    return error;
  allocations.emplace_back(address, rt::freeOnDevice);
  if (Error error =
          checkRuntime(rt::copyMemory(address, bytes.data(), bytes.size())))
    return error;
  return address;
}

static moefuse_rt_tensor getHostView(const Tensor &tensor) {
  moefuse_rt_tensor view = {tensor.getBytes().data(), {}, {}};
  int64_t stride = 1;
  for (size_t dim = tensor.getShape().size(); dim-- > 0;) {
    view.sizes[dim] = tensor.getShape()[dim];
    view.strides[dim] = stride;
    stride *= view.sizes[dim];
  }
  return view;
}

Expected<Call> Call::create(const Function &function,
                            ArrayRef<Tensor> arguments, bool onGPU) {
  Call call(function, onGPU);
  llvm::append_range(call.views, llvm::map_range(arguments, getHostView));
  Expected<int64_t> bytes = function.getWorkspaceSize(call.views.data());
  if (!bytes)
    return bytes.takeError();
  // No one can check these once they are on the GPU.
  if (Error error = function.getSignature().checkGroupTables(call.views.data()))
    return error;
  for (auto [argument, view] : llvm::zip_equal(arguments, call.views))
    if (Error error = call.place(argument).moveInto(view.data))
      return error;

  Expected<Tensor> workspace = createPoisoned(DataType::I32, (*bytes + 3) / 4);
  if (!workspace)
    return workspace.takeError();
  if (Error error = call.place(*workspace).moveInto(call.workspace))
    return error;

  for (const Parameter &parameter : function.getSignature().getResults()) {
    SmallVector<int64_t> shape = parameter.shape;
    if (parameter.rowsOf)
      shape.front() = arguments[*parameter.rowsOf].getRows();
    Tensor &result = call.results.emplace_back();
    if (Error error = createPoisoned(parameter.type, shape).moveInto(result))
      return error;
    call.views.push_back(getHostView(result));
    if (Error error = call.place(result).moveInto(call.views.back().data))
      return error;
  }
  return call;
}

Error Call::enqueue() const {
  return function.run(views.data(), workspace, /*device=*/0,
                      /*stream=*/nullptr);
}

Expected<std::vector<Tensor>> Call::run() {
  // Timing waits for the device, even if there are no bytes to copy back.
  if (Error error = time(1).takeError())
    return error;
  if (!onGPU)
    return results;
  if (Error error = checkRuntime(moefuse_rt_check_deferred()))
    return error;
  for (auto [result, view] :
       llvm::zip_equal(results, ArrayRef(views).take_back(results.size()))) {
    MutableArrayRef<char> bytes = result.getBytes();
    if (bytes.empty())
      continue;
    if (Error error =
            checkRuntime(rt::copyMemory(bytes.data(), view.data, bytes.size())))
      return error;
  }
  return results;
}

Expected<double> Call::time(int64_t count) {
  Error failure = Error::success();
  auto enqueueAll = [&]() -> int32_t {
    for (int64_t i = 0; i < count && !failure; ++i)
      failure = enqueue();
    return MOEFUSE_RT_OK;
  };

  double milliseconds = 0;
  int32_t status = MOEFUSE_RT_OK;
  if (onGPU) {
    status = rt::timeOnDevice(enqueueAll, milliseconds);
  } else {
    using Clock = std::chrono::steady_clock;
    Clock::time_point start = Clock::now();
    enqueueAll();
    milliseconds =
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  if (Error error = llvm::joinErrors(std::move(failure), checkRuntime(status)))
    return error;
  return milliseconds / count;
}

//===- Call.cpp - A function bound to its buffers -------------------------===//

#include "Call.h"

#include "moefuse/Execution/Error.h"

#include <chrono>
#include <cstring>

using namespace mlir;
using namespace mlir::moe;
namespace rt = moefuse::rt;

Error Call::copy(void *to, const void *from, size_t bytes) const {
  if (onGPU)
    return checkRuntime(rt::copyMemory(to, from, bytes));
  std::memcpy(to, from, bytes);
  return Error::success();
}

Expected<void *> Call::place(ArrayRef<char> bytes) {
  if (bytes.empty())
    return nullptr;
  void *address = nullptr;
  if (onGPU) {
    if (Error error =
            checkRuntime(rt::allocateOnDevice(bytes.size(), &address)))
      return error;
    allocations.emplace_back(address, rt::freeOnDevice);
  } else {
    if (posix_memalign(&address, MOEFUSE_RT_WORKSPACE_ALIGNMENT, bytes.size()))
      return invalidArgument("not enough memory for {0} bytes", bytes.size());
    allocations.emplace_back(address, std::free);
  }
  if (Error error = copy(address, bytes.data(), bytes.size()))
    return error;
  return address;
}

/// The bytes of each allocation that `tensor` takes.
static SmallVector<MutableArrayRef<char>> getParts(const Tensor &tensor,
                                                   const Parameter &parameter) {
  MutableArrayRef<char> bytes = tensor.getBytes();
  size_t count = parameter.isPerExpert ? tensor.getRows() : 1;
  size_t size = bytes.size() / count;
  SmallVector<MutableArrayRef<char>> parts;
  for (size_t part = 0; part < count; ++part)
    parts.push_back(bytes.slice(part * size, size));
  return parts;
}

Expected<void *> Call::place(const Tensor &tensor, const Parameter &parameter) {
  if (!parameter.isPerExpert)
    return place(tensor.getBytes());
  SmallVector<MutableArrayRef<char>> parts = getParts(tensor, parameter);
  auto table = std::make_shared<std::vector<void *>>(parts.size());
  allocations.push_back(table);
  // Last first, so that code which takes them for a stack goes wrong.
  for (size_t expert = parts.size(); expert-- > 0;)
    if (Error error = place(parts[expert]).moveInto((*table)[expert]))
      return error;
  return table->data();
}

Error Call::fetch(Tensor &result, const Parameter &parameter,
                  void *data) const {
  if (result.getBytes().empty())
    return Error::success();
  void **address = parameter.isPerExpert ? static_cast<void **>(data) : &data;
  for (MutableArrayRef<char> part : getParts(result, parameter))
    if (Error error = copy(part.data(), *address++, part.size()))
      return error;
  return Error::success();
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
                            ArrayRef<Tensor> arguments, bool onGPU,
                            bool inPlace) {
  const Signature &signature = function.getSignature();
  Call call(function, onGPU);
  llvm::append_range(call.views, llvm::map_range(arguments, getHostView));
  Expected<int64_t> bytes = function.getWorkspaceSize(call.views.data());
  if (!bytes)
    return bytes.takeError();
  // No one can check these once they are on the GPU.
  if (Error error = signature.checkTables(call.views.data()))
    return error;
  for (auto [argument, parameter, view] :
       llvm::zip_equal(arguments, signature.getArguments(), call.views))
    if (Error error = call.place(argument, parameter).moveInto(view.data))
      return error;

  Expected<Tensor> workspace = Tensor::create(DataType::I32, (*bytes + 3) / 4);
  if (!workspace)
    return workspace.takeError();
  workspace->poison();
  if (Error error = call.place(workspace->getBytes()).moveInto(call.workspace))
    return error;

  for (const Parameter &parameter : signature.getResults()) {
    std::vector<int64_t> shape = parameter.shape;
    if (parameter.rowsOf)
      shape.front() = parameter.getFirstExtent(
          signature.getRows(call.views.data(), parameter));
    Tensor &result = call.results.emplace_back();
    if (Error error = Tensor::create(parameter.type, shape).moveInto(result))
      return error;
    result.markUnwritten();
    call.views.push_back(getHostView(result));
    void *&data = call.views.back().data;
    if (inPlace && parameter.inPlace)
      data = call.views[*parameter.inPlace].data;
    else if (Error error = call.place(result, parameter).moveInto(data))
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
  if (onGPU)
    if (Error error = checkRuntime(moefuse_rt_check_deferred()))
      return error;
  for (auto [result, parameter, view] :
       llvm::zip_equal(results, function.getSignature().getResults(),
                       ArrayRef(views).take_back(results.size())))
    if (Error error = fetch(result, parameter, view.data))
      return error;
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

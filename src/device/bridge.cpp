// What relcache needs of libtorch and tch does not offer. bridge.rs is the only caller.

#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/core/CPUAllocator.h>
#include <torch/headeronly/version.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

#ifdef __GLIBC__
#include <malloc.h>
#endif

static_assert(TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 11, "relcache needs libtorch 2.11");

// From ATen/autocast_mode.h, which would pull in the header of every operator.
namespace at::autocast {
TORCH_API void set_autocast_enabled(at::DeviceType, bool);
TORCH_API void set_autocast_dtype(at::DeviceType, at::ScalarType);
TORCH_API void set_autocast_cache_enabled(bool);
}  // namespace at::autocast

namespace {

std::atomic<uint64_t> in_use{0}, peak{0}, cap{UINT64_MAX};

// Counts every CPU tensor's bytes, and refuses those past the cap.
struct CountingAllocator final : c10::Allocator {
  static constexpr uintptr_t kAlignment = 64;

  // Stands just before the data, because oneDNN frees by the data pointer alone.
  struct Header {
    void* block;
    uint64_t bytes;
  };

  static void release(void* data) {
    if (!data) return;
    Header header = static_cast<Header*>(data)[-1];
    in_use -= header.bytes;
    std::free(header.block);
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &release, c10::Device(c10::kCPU)};
    uint64_t now = in_use += bytes;
    void* block = now <= cap ? std::malloc(bytes + sizeof(Header) + kAlignment) : nullptr;
    if (!block) {
      in_use -= bytes;
      throw std::runtime_error("CPU out of memory. Tried to allocate " + std::to_string(bytes) + " bytes");
    }
    for (uint64_t seen = peak; seen < now && !peak.compare_exchange_weak(seen, now);) {
    }
    uintptr_t start = reinterpret_cast<uintptr_t>(block) + sizeof(Header);
    void* data = reinterpret_cast<void*>((start + kAlignment - 1) & ~(kAlignment - 1));
    static_cast<Header*>(data)[-1] = {block, bytes};
    return {data, data, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

// Null, or the text of the exception, valid until this thread's next call.
template <class Work>
const char* attempt(Work work) {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

// Laid out as `RawArgument` in bridge.rs.
struct Argument {
  enum : int { kNothing, kTensor, kInt, kPair, kFloat, kText } tag;
  union {
    const at::Tensor* tensor;
    int64_t integer;
    double real;
    const char* text;
  };

  c10::IValue value(const c10::TypePtr& type) const {
    switch (tag) {
      case kTensor: return *tensor;
      case kInt: return integer;
      case kPair: return c10::List<int64_t>({integer, integer});
      case kFloat: return real;
      case kText: return text;
      case kNothing: break;
    }
    auto list = type->cast<c10::ListType>();
    return list ? c10::IValue(c10::impl::GenericList(list->getElementType())) : c10::IValue();
  }
};

}  // namespace

extern "C" {

// Calls an operator that returns one tensor, which the caller then owns.
const char* relcache_call(const char* name, const char* overload, const Argument* arguments, size_t count,
                          at::Tensor** result) {
  return attempt([&] {
    auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    const auto& parameters = op.schema().arguments();
    TORCH_CHECK(count == parameters.size(), name, " takes ", parameters.size(), " arguments");
    c10::Stack stack;
    for (size_t i = 0; i < count; i++) stack.push_back(arguments[i].value(parameters[i].type()));
    op.callBoxed(stack);
    *result = new at::Tensor(stack.at(0).toTensor());
  });
}

const char* relcache_torch_version() { return TORCH_VERSION; }

void relcache_count_cpu_tensors() {
  c10::SetCPUAllocator(new CountingAllocator, /*priority=*/1);
#ifdef __GLIBC__
  // Left alone, malloc hands big blocks back to the kernel, and every step pays to fault them in again.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

void relcache_cap_cpu(uint64_t bytes) { cap = bytes; }

const char* relcache_configure_cuda(const char* settings) {
  return attempt([&] { c10::CachingAllocator::setAllocatorSettings(settings); });
}

// `cuda` is a device index, or negative for the CPU.
const char* relcache_memory(int cuda, uint64_t* now, uint64_t* most) {
  return attempt([&] {
    if (cuda < 0) {
      *now = in_use, *most = peak;
    } else {
      auto all = at::accelerator::getDeviceStats(cuda).allocated_bytes[0];
      *now = all.current, *most = all.peak;
    }
  });
}

const char* relcache_reset_peak(int cuda) {
  return attempt([&] { cuda < 0 ? peak.store(in_use) : at::accelerator::resetPeakStats(cuda); });
}

const char* relcache_autocast_bf16(int cuda, bool enabled) {
  return attempt([&] {
    auto type = cuda < 0 ? at::kCPU : at::kCUDA;
    at::autocast::set_autocast_cache_enabled(false);
    at::autocast::set_autocast_dtype(type, at::kBFloat16);
    at::autocast::set_autocast_enabled(type, enabled);
  });
}

const char* relcache_set_grad(const at::Tensor* parameter, const at::Tensor* grad) {
  return attempt([&] { parameter->mutable_grad() = *grad; });
}

// `tensors` is weights, gradient, momentum, and what to divide the gradient by.
const char* relcache_sgd(const at::Tensor* const* tensors, double rate, double momentum, double decay) {
  return attempt([&] {
    at::_fused_sgd_({*tensors[0]}, {*tensors[1]}, {*tensors[2]}, decay, momentum, rate, /*dampening=*/0,
                    /*nesterov=*/false, /*maximize=*/false, /*is_first_step=*/false, *tensors[3]);
  });
}

// `tensors` is weights, gradient, first moment, second moment, step number, and what to divide the gradient by.
const char* relcache_adamw(const at::Tensor* const* tensors, double rate, double beta1, double beta2, double decay) {
  return attempt([&] {
    at::_fused_adamw_({*tensors[0]}, {*tensors[1]}, {*tensors[2]}, {*tensors[3]}, {}, {*tensors[4]}, rate, beta1, beta2,
                      decay, 1e-8, /*amsgrad=*/false, /*maximize=*/false, *tensors[5]);
  });
}
}

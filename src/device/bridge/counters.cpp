// Counting the operators that one thread calls.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "attempt.h"

namespace {

// Laid out as `Operations` in mod.rs.
struct Operations {
  uint64_t all, views, waits;
};

thread_local Operations operations;
thread_local int depth = 0;
thread_local at::CallbackHandle counting = 0;

// On a GPU these make the host wait: their result, or its size, must come back before the next is queued.
constexpr std::string_view kWaiting[] = {
    "aten::item",     "aten::_local_scalar_dense", "aten::is_nonzero", "aten::equal",      "aten::nonzero",
    "aten::bincount", "aten::masked_select",       "aten::_unique2",   "aten::unique_dim", "aten::unique_consecutive"};

bool only_views(const at::RecordFunction& call) {
  auto schema = call.operator_schema();
  // `to`, `contiguous` and `reshape` are declared as views, but may copy.
  std::string_view name = call.name();
  if (!schema || name == "aten::to" || name == "aten::contiguous" || name == "aten::reshape") return false;
  if (schema->arguments().empty()) return false;
  const c10::AliasInfo* alias = schema->arguments()[0].alias_info();
  return alias && !alias->isWrite();
}

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
  // Autograd's nodes are recorded too, and are no operators.
  if (!call.operator_name()) return nullptr;
  // What an operator calls in its turn is its own affair, and differs by device.
  if (depth++ > 0) return nullptr;
  operations.all++;
  operations.views += only_views(call);
  operations.waits += std::count(std::begin(kWaiting), std::end(kWaiting), call.name());
  return nullptr;
}

void leave(const at::RecordFunction& call, at::ObserverContext*) { depth -= call.operator_name().has_value(); }

}  // namespace

extern "C" {

void relcache_count_operations(bool on) {
  if (counting) at::removeCallback(counting);
  auto callback = at::RecordFunctionCallback(&enter, &leave).scopes({at::RecordScope::FUNCTION});
  counting = on ? at::addThreadLocalCallback(callback) : 0;
}

void relcache_operations(Operations* so_far) { *so_far = operations; }
}

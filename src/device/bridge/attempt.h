// How every function of the bridge reports a failure to Rust.

#pragma once

#include <c10/util/Exception.h>
#include <torch/headeronly/version.h>

#include <string>

static_assert(TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 11, "relcache needs libtorch 2.11");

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

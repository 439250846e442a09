#include "mla/Runtime/Stack.h"

#include <pthread.h>

using namespace llvm;

/// The size of a main thread's stack on Linux, which LLVM is written for.
static constexpr size_t newStackBytes = 8 << 20;

/// 0 on a stack that is not the thread's own, such as a fiber's.
static size_t stackBytesLeft() {
  static thread_local const auto [lowest, size] = [] {
    void *lowest = nullptr;
    size_t size = 0;
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &size);
      pthread_attr_destroy(&attributes);
    }
    return std::pair(reinterpret_cast<uintptr_t>(lowest), size);
  }();
  size_t left =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - lowest;
  return left <= size ? left : 0;
}

// llvm::thread would end the process if the system had no thread to give.
Expected<pthread_t> mla::startThread(std::function<void()> work) {
  using Work = std::function<void()>;
  auto *owned = new Work(std::move(work));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, newStackBytes);
  pthread_t thread{};
  int status = pthread_create(
      &thread, &attributes,
      [](void *work) -> void * {
        (*std::unique_ptr<Work>(static_cast<Work *>(work)))();
        return nullptr;
      },
      owned);
  pthread_attr_destroy(&attributes);
  if (status == 0)
    return thread;
  delete owned;
  return createStringError("cannot start a thread: " +
                           std::generic_category().message(status));
}

Error mla::withStack(size_t bytes, function_ref<Error()> work) {
  if (stackBytesLeft() >= bytes)
    return work();
  std::optional<Error> result;
  Expected<pthread_t> thread = startThread([&] { result.emplace(work()); });
  if (!thread)
    return thread.takeError();
  pthread_join(*thread, nullptr);
  return std::move(*result);
}

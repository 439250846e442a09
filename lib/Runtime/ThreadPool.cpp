// A pool for launches that last microseconds. LLVM's takes a lock for each
// task, always sleeps between tasks, and does not survive a fork.

#include "ThreadPool.h"

#include "mla/Runtime/Stack.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Threading.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <pthread.h>

using namespace llvm;

namespace {

struct Job {
  void work() {
    for (uint64_t index; (index = next.fetch_add(1)) < count;)
      task(index);
  }

  uint64_t count;
  function_ref<void(uint64_t)> task;
  std::atomic<uint64_t> next = 0;
};

class Pool {
public:
  explicit Pool(unsigned threads) : threads(threads) {}

  Error run(Job &job) {
    std::lock_guard turn(mutex);
    for (; started < threads; ++started) {
      Expected<pthread_t> thread =
          mla::startThread([this, seen = generation.load()] { serve(seen); });
      if (!thread)
        return thread.takeError();
      pthread_detach(*thread);
    }
    current = &job;
    ++generation;
    generation.notify_all();
    job.work();
    // A worker that wakes from here on finds no job, so is not waited for.
    current = nullptr;
    while (uint32_t left = busy.load())
      awaitChange(busy, left);
    return Error::success();
  }

private:
  /// Spins for about as long as sleeping and waking would take, then sleeps.
  static void awaitChange(const std::atomic<uint32_t> &value, uint32_t old) {
    using Clock = std::chrono::steady_clock;
    auto deadline = Clock::now() + std::chrono::microseconds(100);
    while (value.load() == old && Clock::now() < deadline)
      __builtin_ia32_pause();
    value.wait(old);
  }

  [[noreturn]] void serve(uint32_t seen) {
    while (true) {
      awaitChange(generation, seen);
      seen = generation.load();
      ++busy;
      if (Job *job = current.load())
        job->work();
      if (--busy == 0)
        busy.notify_one();
    }
  }

  std::mutex mutex;
  const unsigned threads;
  unsigned started = 1; // The caller is a thread too.
  std::atomic<Job *> current = nullptr;
  std::atomic<uint32_t> generation = 0;
  std::atomic<uint32_t> busy = 0;
};

} // namespace

/// Never destroyed, as its threads run until the process ends.
static std::atomic<Pool *> pool = nullptr;
[[maybe_unused]] static const int forgetPoolInChild =
    pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });

Expected<unsigned> mla::threadCount() {
  constexpr unsigned maxThreads = 1024;
  StringRef setting = StringRef(std::getenv("MLA_JIT_NUM_THREADS")).trim();
  if (setting.empty())
    return hardware_concurrency().compute_thread_count();
  unsigned count = 0;
  if (setting.getAsInteger(10, count) || count < 1 || count > maxThreads)
    return createStringError("MLA_JIT_NUM_THREADS is '" + setting +
                             "'; expected a number from 1 to " +
                             Twine(maxThreads));
  return count;
}

Error mla::parallelFor(uint64_t count, function_ref<void(uint64_t)> task) {
  if (!pool.load()) {
    Expected<unsigned> threads = threadCount();
    if (!threads)
      return threads.takeError();
    Pool *none = nullptr;
    if (auto *fresh = new Pool(*threads);
        !pool.compare_exchange_strong(none, fresh))
      delete fresh;
  }
  Job job{count, task};
  return withStack(hostLaunchStackBytes, [&]() -> Error {
    if (count > 1)
      return pool.load()->run(job);
    job.work();
    return Error::success();
  });
}

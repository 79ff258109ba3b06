#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/integers.h"

namespace rwkvtrain {
namespace {

int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

// Workers sleep between jobs and nobody waits for one that has not started. OpenMP's spinning
// barriers slow a step many times over when another program takes a core.
class Pool {
 public:
  ~Pool() { stop_workers(); }

  int size() const { return size_; }

  void resize(int threads) {
    stop_workers();
    size_ = std::max(1, threads);
  }

  // Returns false, having done nothing, when another job holds the pool.
  bool try_run(int64_t count, const std::function<void(int64_t)>& task) {
    if (taken_.exchange(true)) return false;
    std::unique_lock lock(mutex_);
    while (std::ssize(workers_) + 1 < size_) workers_.emplace_back([this] { serve(); });
    task_ = &task;
    count_ = count;
    next_ = 0;
    job_posted_.notify_all();
    work(lock);
    job_done_.wait(lock, [this] { return running_ == 0; });
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    taken_ = false;
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      work(lock);
      job_posted_.wait(lock, [this] { return stopping_ || next_ < count_; });
    }
  }

  void work(std::unique_lock<std::mutex>& lock) {
    while (next_ < count_) {
      const int64_t index = next_++;
      ++running_;
      lock.unlock();
      std::exception_ptr failure;
      try {
        (*task_)(index);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      --running_;
      if (!failure_) failure_ = failure;
    }
    if (running_ == 0) job_done_.notify_one();
  }

  void stop_workers() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    job_posted_.notify_all();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    stopping_ = false;
  }

  int size_ = usable_cores();
  std::vector<std::thread> workers_;
  std::atomic<bool> taken_ = false;

  std::mutex mutex_;  // guards all below
  std::condition_variable job_posted_;
  std::condition_variable job_done_;
  const std::function<void(int64_t)>* task_ = nullptr;
  int64_t count_ = 0;
  int64_t next_ = 0;
  int running_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;
};

Pool& pool() {
  static Pool instance;
  return instance;
}

}  // namespace

int thread_count() { return pool().size(); }

void set_thread_count(int threads) { pool().resize(threads); }

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  if (count > 1 && pool().try_run(count, task)) return;
  for (int64_t index = 0; index < count; ++index) task(index);
}

void parallel_ranges(int64_t count, int64_t piece,
                     const std::function<void(int64_t, int64_t)>& task) {
  parallel_for(ceil_div(count, piece),
               [&](int64_t index) { task(index * piece, std::min(count, (index + 1) * piece)); });
}

}  // namespace rwkvtrain

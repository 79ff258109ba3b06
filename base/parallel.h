#pragma once

#include <cstdint>
#include <functional>

namespace rwkvtrain {

// The number of threads that parallel_for uses; by default, the cores this process may run on.
int thread_count();
void set_thread_count(int threads);

// Runs task(0) to task(count - 1) on those threads, and rethrows the first exception. A call made
// while another is in progress runs on its caller alone. Callers cut their work by the problem's
// size, never by the thread count, so that results do not depend on it.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

// The same over [0, count), in pieces of `piece`: task(first, last).
void parallel_ranges(int64_t count, int64_t piece,
                     const std::function<void(int64_t, int64_t)>& task);

}  // namespace rwkvtrain

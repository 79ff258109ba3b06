// Says what is wrong on a CPU that this build cannot run on, where the program would otherwise die
// of an illegal instruction. It is linked into the executable itself, since nothing refers to it.

#if defined(__x86_64__) && defined(__AVX2__)

#include <cstdio>
#include <cstdlib>

namespace {

// It runs before any other initializer of ours, and is itself compiled for every x86-64.
[[gnu::constructor(101), gnu::target("arch=x86-64")]] void require_avx2() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return;
  }
  std::fputs(
      "error: this rwkvtrain was built for CPUs with AVX2 (x86-64-v3), and this CPU lacks it. "
      "Build it from source on this machine, with scripts/build\n",
      stderr);
  std::_Exit(2);
}

}  // namespace

#endif

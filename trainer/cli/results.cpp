#include "trainer/cli/results.h"

#include <cerrno>
#include <cstdio>

#include "base/files.h"

namespace rwkvtrain {

void print_result(const std::string& text) {
  if (std::puts(text.c_str()) < 0 || std::fflush(stdout) != 0) {
    throw WriteError("write", "standard output", errno);
  }
}

}  // namespace rwkvtrain

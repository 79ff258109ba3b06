#pragma once

#include <string>

namespace rwkvtrain {

// Writes a command's result and a newline to standard output. Throws RunError if that fails.
void print_result(const std::string& text);

}  // namespace rwkvtrain

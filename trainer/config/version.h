#pragma once

#include <string>

namespace rwkvtrain {

// "0.1.0 (commit 1a2b3c4)". Its source is generated at each build, by cmake/version.cmake.
std::string version();

}  // namespace rwkvtrain

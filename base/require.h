#pragma once

#include <stdexcept>
#include <string>

namespace rwkvtrain {

// States what only a bug of ours can make false. It is checked in every build.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(std::string("internal error: ") + what);
}

}  // namespace rwkvtrain

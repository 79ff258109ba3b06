#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace rwkvtrain::test {

// What a machine may lack: a GPU with the precision and libraries that a test uses, or the
// reference data in shared_dir().
enum class Need { Gpu, Reference };

// Whether a list such as "gpu,reference" names the need. Throws on any other word, so that a
// misspelling cannot let tests skip.
bool names_need(std::string_view list, Need need);

// Whether $RWKVTRAIN_REQUIRE names the need.
bool is_required(Need need);

}  // namespace rwkvtrain::test

// Skips the test, or fails it where $RWKVTRAIN_REQUIRE says that this machine must meet the need.
#define SKIP_FOR_LACK_OF(need, why)                                      \
  do {                                                                   \
    if (::rwkvtrain::test::is_required(::rwkvtrain::test::Need::need)) { \
      FAIL() << "RWKVTRAIN_REQUIRE forbids skipping: " << (why);         \
    }                                                                    \
    GTEST_SKIP() << (why);                                               \
  } while (false)

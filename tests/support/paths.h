#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

#include "tests/support/required.h"

namespace rwkvtrain::test {

// The checkout: $RWKVTRAIN_SOURCE_DIR, or where the tests were built from.
std::filesystem::path source_dir();

// Reference data from outside the project: $RWKVTRAIN_SHARED_DIR, or "shared" beside the checkout.
std::filesystem::path shared_dir();

// The rwkvtrain executable, beside the running test program.
std::filesystem::path trainer_executable();

// An empty folder that is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace rwkvtrain::test

#define SKIP_WITHOUT_SHARED(file)                                         \
  if (!std::filesystem::exists(::rwkvtrain::test::shared_dir() / (file))) \
  SKIP_FOR_LACK_OF(Reference, "needs " + (::rwkvtrain::test::shared_dir() / (file)).string())

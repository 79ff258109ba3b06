#include "base/files.h"

#include <sys/stat.h>

#include "base/hash.h"
#include "tests/support/bad_input.h"
#include "tests/support/paths.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

TEST(MappedFile, NamesWhyAFileCannotBeUsed) {
  const TemporaryFolder folder;
  const auto refused = [](const fs::path& path, const std::string& cause) {
    return refuses([&] { const MappedFile file(path); }, {path.string(), cause});
  };
  EXPECT_TRUE(refused(folder / "absent", "does not exist"));
  EXPECT_TRUE(refused(folder.path(), "is a folder"));
  EXPECT_TRUE(refused(put_file(folder / "empty", ""), "is empty"));
  EXPECT_TRUE(refused(
      put_file(folder / "lfs", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
      "git lfs pull"));
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(refused(folder / "pipe", "is a pipe"));
}

TEST(OutputFile, AFullDiskIsRecognisable) {
  if (!fs::is_character_file("/dev/full")) GTEST_SKIP() << "needs /dev/full";
  try {
    OutputFile("/dev/full").write("x");
    FAIL() << "the write succeeded";
  } catch (const WriteError& error) {
    EXPECT_TRUE(error.disk_full());
    EXPECT_TRUE(std::string(error.what()).starts_with("cannot write /dev/full: the disk is full"));
  }
}

TEST(AtomicFile, ReplacesTheFileOnlyWhenCommitted) {
  const TemporaryFolder folder;
  write_file_atomically(folder / "file", "old");
  AtomicFile(folder / "file").write("abandoned");
  EXPECT_EQ(MappedFile(folder / "file").bytes(), "old");
  write_file_atomically(folder / "file", "new");
  OutputFile(folder / "file", OutputFile::Mode::Append).write("er");
  EXPECT_EQ(MappedFile(folder / "file").bytes(), "newer");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  EXPECT_THROW(write_file_atomically(folder / "absent/file", "x"), WriteError);
}

TEST(ExpandHome, ReplacesOnlyALeadingTilde) {
  const char* home = std::getenv("HOME");
  if (home == nullptr) GTEST_SKIP() << "needs HOME";
  EXPECT_EQ(expand_home("~/a b").string(), std::string(home) + "/a b");
  EXPECT_EQ(expand_home("~a/~").string(), "~a/~");
}

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("caf\u00e9 \U0001f600"), "caf\u00e9 \U0001f600");
  EXPECT_EQ(printable("\x1b[2J\n\xc2\x9b\xff\xe2\x82"), R"(\x1b[2J\x0a\xc2\x9b\xff\xe2\x82)");
  EXPECT_EQ(printable("abcdef", 3), "abc...");
}

TEST(Hash, IsXxh3InOnePieceOrMany) {
  EXPECT_EQ(to_hex(hash_bytes("")), "2d06800538d394c2");
  EXPECT_EQ(to_hex(10), "000000000000000a");
  const std::string text(5000, 'x');
  Hasher hasher;
  hasher.add(text.substr(0, 77));
  hasher.add(text.substr(77));
  EXPECT_EQ(hasher.digest(), hash_bytes(text));
}

}  // namespace
}  // namespace rwkvtrain::test

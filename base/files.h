#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/errors.h"

namespace rwkvtrain {

// A whole file, mapped read-only: opening it costs the same at any size. Copies share the mapping.
class MappedFile {
 public:
  // Throws InputError for a file that is missing, a folder, unreadable, empty or a Git LFS pointer.
  explicit MappedFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return {data_.get(), static_cast<size_t>(size_)}; }
  int64_t size() const { return size_; }

  // Turns off read-ahead, which for scattered small reads only wastes the disk's time.
  void expect_scattered_reads() const;
  // Takes the pages read so far out of resident memory. They come back when they are read again.
  void release_pages() const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const char> data_;
  int64_t size_ = 0;
};

// Hands over `bytes`, which lie in the file, in pieces, so that few of its pages are resident at
// once.
void read_in_pieces(const MappedFile& file, std::string_view bytes,
                    const std::function<void(std::string_view)>& take);

// A failure to create, write, flush or rename. The message names the file and the cause.
class WriteError : public RunError {
 public:
  WriteError(const std::string& action, const std::filesystem::path& path, int error_number);

  bool disk_full() const;  // or over its quota

 private:
  int error_number_;
};

// A file being written, with no buffer of its own. It and the functions below throw WriteError,
// and call libc's write, fsync and rename directly, so that tests can fail each call in turn.
class OutputFile {
 public:
  enum class Mode { Replace, Append };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::Replace);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  void sync();   // returns once all that was written is on the disk
  void close();  // unlike the destructor, reports errors

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// An output that appears under its name complete and flushed, or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();  // removes what was not committed
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes) { file_.write(bytes); }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_path_;
  OutputFile file_;
};

void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

void create_folders(const std::filesystem::path& folder);
void rename_path(const std::filesystem::path& from, const std::filesystem::path& to);
// Makes the creations and renames inside a folder survive a power cut.
void sync_folder(const std::filesystem::path& folder);

// Both are false, and do not throw, for a path that cannot be looked at.
bool is_present(const std::filesystem::path& path);
bool is_same(const std::filesystem::path& a, const std::filesystem::path& b);

// Like is_present, but also true of a broken link.
bool is_listed(const std::filesystem::path& path);

// The folder that holds it, which is "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);

// Replaces a leading "~" or "~/" with $HOME.
std::filesystem::path expand_home(const std::string& path);

// Text from a user's file, made safe for a message: control characters and bytes that are not
// UTF-8 are escaped, and what is past `max_bytes` becomes "...". It adds no quotation marks.
std::string printable(std::string_view text, size_t max_bytes = 80);

}  // namespace rwkvtrain

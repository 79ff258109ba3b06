// The directory is read here, not by a library: Debian 12's minizip misreads zip64 fields, which
// every model over 4 GiB has, and libzip is not packaged for static linking.

#include "model/io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/parallel.h"

namespace rwkvtrain {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kZip64End = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";

[[noreturn]] void refuse_damaged(const MappedFile& file, const std::string& cause) {
  throw InputError("{} is damaged: {}; copy or download it again", file.path().string(), cause);
}

// Takes fields in turn from a part of the file, and never leaves that part.
class Fields {
 public:
  Fields(const MappedFile& file, std::string_view bytes) : file_(file), rest_(bytes) {}

  // Those of the record at an offset, after its signature.
  Fields(const MappedFile& file, uint64_t offset, std::string_view signature)
      : Fields(file, file.bytes()) {
    take(offset);
    expect(signature);
  }

  bool empty() const { return rest_.empty(); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) refuse_damaged(file_, "a zip record runs past its end");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <class T>
  T number() {
    return load<T>(take(sizeof(T)).data());
  }

  void expect(std::string_view signature) {
    if (take(signature.size()) != signature) refuse_damaged(file_, "a zip record is misplaced");
  }

 private:
  const MappedFile& file_;
  std::string_view rest_;
};

struct Directory {
  uint64_t entries = 0;
  uint64_t offset = 0;
};

Directory read_zip64_end(const MappedFile& file, uint64_t locator_offset) {
  Fields locator(file, locator_offset, kZip64Locator);
  locator.take(4);  // disk number
  Fields end(file, locator.number<uint64_t>(), kZip64End);
  end.take(28);  // record size, versions, disk numbers, entries on this disk
  const auto entries = end.number<uint64_t>();
  end.take(8);  // directory size
  return {entries, end.number<uint64_t>()};
}

Directory find_directory(const MappedFile& file) {
  constexpr size_t kEndBytes = 22;  // before its comment
  constexpr size_t kLocatorBytes = 20;
  const std::string_view bytes = file.bytes();
  const size_t tail = bytes.size() - std::min(bytes.size(), kEndBytes + UINT16_MAX);
  const size_t found = bytes.substr(tail).rfind(kEnd);
  if (found == std::string_view::npos || tail + found + kEndBytes > bytes.size()) {
    throw InputError(
        "{} is cut off: the zip directory at its end is missing; copy or download it again",
        file.path().string());
  }
  const size_t offset = tail + found;
  if (offset >= kLocatorBytes && bytes.substr(offset - kLocatorBytes).starts_with(kZip64Locator)) {
    return read_zip64_end(file, offset - kLocatorBytes);
  }
  Fields end(file, offset, kEnd);
  end.take(6);  // disk numbers, entries on this disk
  const auto entries = end.number<uint16_t>();
  end.take(4);  // directory size
  return {entries, end.number<uint32_t>()};
}

// The 64-bit values of an entry, for those of its 32-bit fields that are all ones.
Fields zip64_values(const MappedFile& file, std::string_view extra) {
  constexpr uint16_t kZip64Tag = 1;
  for (Fields blocks(file, extra); !blocks.empty();) {
    const auto tag = blocks.number<uint16_t>();
    const std::string_view block = blocks.take(blocks.number<uint16_t>());
    if (tag == kZip64Tag) return {file, block};
  }
  return {file, ""};
}

std::string_view data_after_header(const MappedFile& file, uint64_t offset, uint64_t size) {
  Fields header(file, offset, kLocalHeader);
  header.take(22);  // what the directory repeats, and torch.save leaves zero here
  const uint64_t name_bytes = header.number<uint16_t>();
  header.take(name_bytes + header.number<uint16_t>());
  return header.take(size);
}

struct Entry {
  std::string name;
  std::string_view bytes;
  uint32_t crc = 0;
};

Entry next_entry(const MappedFile& file, Fields& directory) {
  directory.expect(kDirectoryEntry);
  directory.take(4);  // versions
  const bool encrypted = (directory.number<uint16_t>() & 1) != 0;
  const bool compressed = directory.number<uint16_t>() != 0;
  directory.take(4);  // time and date
  const auto crc = directory.number<uint32_t>();
  uint64_t packed_size = directory.number<uint32_t>();
  uint64_t size = directory.number<uint32_t>();
  const auto name_bytes = directory.number<uint16_t>();
  const auto extra_bytes = directory.number<uint16_t>();
  const auto comment_bytes = directory.number<uint16_t>();
  directory.take(8);  // disk number, attributes
  uint64_t offset = directory.number<uint32_t>();
  const std::string name(directory.take(name_bytes));
  Fields wide = zip64_values(file, directory.take(extra_bytes));
  directory.take(comment_bytes);
  for (uint64_t* field : {&size, &packed_size, &offset}) {
    if (*field == UINT32_MAX) *field = wide.number<uint64_t>();
  }
  if (compressed || encrypted) {
    throw InputError(
        "{} holds {} compressed or encrypted, as torch.save never does; if this is an archive with "
        "a model inside, unpack it first",
        file.path().string(), printable(name));
  }
  return {name, data_after_header(file, offset, size), crc};
}

std::vector<Entry> list_entries(const MappedFile& file, int64_t max_entries) {
  const Directory directory = find_directory(file);
  if (directory.entries > static_cast<uint64_t>(max_entries)) {
    throw InputError(
        "{} has more than {} zip entries, which is the limit; check that it is the right file",
        file.path().string(), with_commas(max_entries));
  }
  Fields fields(file, directory.offset, "");
  std::vector<Entry> entries;
  int64_t total_bytes = 0;
  while (entries.size() < directory.entries) {
    entries.push_back(next_entry(file, fields));
    // Otherwise a small file could have its bytes checked any number of times.
    total_bytes += std::ssize(entries.back().bytes);
    if (total_bytes > file.size()) refuse_damaged(file, "its zip entries overlap");
  }
  return entries;
}

}  // namespace

bool looks_like_zip(std::string_view bytes) { return bytes.starts_with(kLocalHeader); }

ZipEntries read_zip(const MappedFile& file, int64_t max_entries) {
  const std::vector<Entry> entries = list_entries(file, max_entries);
  std::vector<uLong> crcs(entries.size());
  parallel_for(std::ssize(entries), [&](int64_t i) {
    const std::string_view bytes = entries[i].bytes;
    crcs[i] = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  });
  ZipEntries result;
  for (size_t i = 0; i < entries.size(); ++i) {
    const std::string name = printable(entries[i].name);
    if (crcs[i] != entries[i].crc) refuse_damaged(file, formatted("{} fails its CRC check", name));
    if (!result.emplace(entries[i].name, entries[i].bytes).second) {
      refuse_damaged(file, formatted("it holds {} twice", name));
    }
  }
  return result;
}

}  // namespace rwkvtrain

#include "model/io/zip_writer.h"

#include <zlib.h>

#include "base/bytes.h"

namespace rwkvtrain {
namespace {

constexpr uint16_t kVersion = 45;     // the first with zip64
constexpr uint16_t kSizesFollow = 8;  // the flag that puts the CRC and the sizes after the data
constexpr uint16_t kStored = 0;
constexpr uint32_t kDate = 0x21 << 16;  // 1980-01-01 at midnight, so that the bytes are repeatable
constexpr uint16_t kZip64Tag = 1;
constexpr uint16_t kPaddingTag = 0x4246;  // as torch.save has it
constexpr uint32_t kInZip64 = UINT32_MAX;
constexpr uint64_t kAlignment = 64;

template <class... Fields>
std::string packed(Fields... fields) {
  std::string bytes;
  (append(bytes, fields), ...);
  return bytes;
}

uint16_t length_of(const std::string& text) { return static_cast<uint16_t>(text.size()); }

std::string extra_block(uint16_t tag, const std::string& content) {
  return packed(tag, length_of(content)) + content;
}

// What a local header and a directory entry have in common.
std::string description(uint32_t crc, const std::string& name, const std::string& extra) {
  return packed(kVersion, kSizesFollow, kStored, kDate, crc, kInZip64, kInZip64, length_of(name),
                length_of(extra));
}

std::string local_header(const std::string& name, size_t padding) {
  const std::string extra = extra_block(kZip64Tag, packed(uint64_t{0}, uint64_t{0})) +
                            extra_block(kPaddingTag, std::string(padding, 'Z'));
  return "PK\3\4" + description(0, name, extra) + name + extra;
}

// The padding makes the entry's data start on a multiple of kAlignment.
std::string aligned_header(const std::string& name, uint64_t start) {
  return local_header(name, -(start + local_header(name, 0).size()) % kAlignment);
}

}  // namespace

std::string ZipWriter::first_header(const std::string& name) { return aligned_header(name, 0); }

void ZipWriter::add(const std::string& name, const std::function<void(const ByteSink&)>& produce) {
  const uint64_t start = offset_;
  put(aligned_header(name, start));
  uint32_t crc = 0;
  uint64_t size = 0;
  produce([&](std::string_view bytes) {
    crc = static_cast<uint32_t>(
        crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
    size += bytes.size();
    put(bytes);
  });
  put("PK\7\10" + packed(crc, size, size));

  const std::string extra = extra_block(kZip64Tag, packed(size, size, start));
  directory_ += "PK\1\2" + packed(kVersion) + description(crc, name, extra);
  directory_.append(10, '\0');  // no comment, the first disk, no attributes
  directory_ += packed(kInZip64) + name + extra;
  ++entries_;
}

void ZipWriter::finish() {
  constexpr uint32_t kFirstDisk = 0;
  const uint64_t start = offset_;
  put(directory_);
  const uint64_t end = offset_;
  const std::string record =
      packed(kVersion, kVersion, kFirstDisk, kFirstDisk, entries_, entries_, end - start, start);
  put("PK\6\6" + packed(uint64_t{record.size()}) + record);
  put("PK\6\7" + packed(kFirstDisk, end, uint32_t{1}));
  // The old end record, with its counts, size and offset all left to the one above.
  put("PK\5\6" + packed(kFirstDisk, kInZip64, kInZip64, kInZip64, uint16_t{0}));
}

void ZipWriter::put(std::string_view bytes) {
  sink_(bytes);
  offset_ += bytes.size();
}

}  // namespace rwkvtrain

#include "trainer/report/tensorboard.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <cstring>
#include <optional>
#include <string_view>

#include "base/text.h"

// A file is a series of records: length, its checksum, an Event in protocol-buffer encoding, and
// its checksum. Our Events always begin with the wall time and the step.

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

// TensorBoard reads files in the order of their names. A serial number gives that order even where
// the clocks of a run's machines disagree.
constexpr std::string_view kFilePrefix = "events.out.tfevents.rwkvtrain.";
constexpr uint64_t kLongestEvent = 1 << 20;

enum class Wire { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

// Field numbers in TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueNumber = 2;
constexpr int kSessionStatus = 1;
constexpr int kStatusStart = 1;

constexpr std::array<uint32_t, 256> kCrc32cTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
    table[byte] = crc;
  }
  return table;
}();

uint32_t masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kCrc32cTable[static_cast<uint8_t>(crc ^ byte)];
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string key(int field, Wire wire) { return varint(field * 8 + static_cast<int>(wire)); }

std::string bytes_field(int field, const std::string& bytes) {
  return key(field, Wire::Bytes) + varint(bytes.size()) + bytes;
}

std::string with_checksum(const std::string& bytes) {
  return bytes + bytes_of(masked_crc32c(bytes));
}

// Reads `size` bytes and their checksum. Nothing where they are cut off or damaged.
std::optional<std::string> read_checked(std::istream& file, uint64_t size) {
  std::string bytes(size, '\0');
  uint32_t checksum = 0;
  file.read(bytes.data(), std::ssize(bytes));
  file.read(reinterpret_cast<char*>(&checksum), sizeof checksum);
  if (!file || checksum != masked_crc32c(bytes)) return {};
  return bytes;
}

std::optional<std::string> read_event(std::istream& file) {
  uint64_t size = 0;
  const std::optional<std::string> header = read_checked(file, sizeof size);
  if (!header) return {};
  std::memcpy(&size, header->data(), sizeof size);
  return size <= kLongestEvent ? read_checked(file, size) : std::nullopt;
}

int64_t step_of(const std::string& event) {
  constexpr size_t kFirstByte = 1 + sizeof(double) + 1;  // after the wall time and two keys
  uint64_t step = 0;
  for (size_t at = kFirstByte, shift = 0; at < event.size() && shift < 64; ++at, shift += 7) {
    step |= static_cast<uint64_t>(event[at] & 0x7f) << shift;
    if ((event[at] & 0x80) == 0) break;
  }
  return static_cast<int64_t>(step);
}

// Keeps the whole records up to `last_step`.
void cut_after(const fs::path& path, int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return;
  uint64_t kept = 0;
  while (const std::optional<std::string> event = read_event(file)) {
    if (step_of(*event) > last_step) break;
    kept += sizeof(uint64_t) + event->size() + 2 * sizeof(uint32_t);
  }
  std::error_code ignored;
  if (kept < fs::file_size(path, ignored)) fs::resize_file(path, kept, ignored);
}

std::string event_file_name(uint64_t serial) { return formatted("{}{:06}", kFilePrefix, serial); }

// 0 for a name that the writer does not give.
uint64_t serial_of(const fs::path& file) {
  const std::string name = file.filename().string();
  uint64_t serial = 0;
  std::from_chars(name.data() + (name.rfind('.') + 1), name.data() + name.size(), serial);
  return name == event_file_name(serial) ? serial : 0;
}

}  // namespace

std::vector<fs::path> own_event_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (serial_of(entry) > 0 && fs::is_regular_file(entry.symlink_status(ignored))) {
      files.push_back(entry);
    }
  }
  return files;
}

TensorBoardWriter::TensorBoardWriter(const fs::path& folder, int64_t steps_done) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  for (const fs::path& file : own_event_files(folder)) cut_after(file, steps_done);
  uint64_t newest = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    newest = std::max(newest, serial_of(entry));
  }
  file_.open(folder / event_file_name(newest + 1), std::ios::binary);
  append_event(0, bytes_field(kEventFileVersion, "brain.Event:2"));
  // Makes a TensorBoard that is already watching forget the steps that were just cut.
  append_event(steps_done + 1, bytes_field(kEventSessionLog, key(kSessionStatus, Wire::Varint) +
                                                                 varint(kStatusStart)));
}

void TensorBoardWriter::write(int64_t step, const std::vector<Scalar>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    const std::string number =
        key(kValueNumber, Wire::Fixed32) + bytes_of(static_cast<float>(value));
    summary += bytes_field(kSummaryValue, bytes_field(kValueTag, tag) + number);
  }
  append_event(step, bytes_field(kEventSummary, summary));
}

void TensorBoardWriter::append_event(int64_t step, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = key(kEventWallTime, Wire::Fixed64) + bytes_of(now.count()) +
                            key(kEventStep, Wire::Varint) + varint(step) + content;
  file_ << with_checksum(bytes_of<uint64_t>(event.size())) << with_checksum(event) << std::flush;
}

}  // namespace rwkvtrain

#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace rwkvtrain {

struct Scalar {
  std::string tag;  // "train/loss"
  double value = 0;
};

// The event files that TensorBoardWriter made in this folder. Links and copies are not among them.
std::vector<std::filesystem::path> own_event_files(const std::filesystem::path& folder);

// Writes scalars as TensorBoard event files, a new one each time that a run starts. These files
// only repeat metrics.jsonl, so a failure never throws: it shows in good().
class TensorBoardWriter {
 public:
  // Creates the folder, and cuts from its earlier files all that follows step `steps_done`.
  TensorBoardWriter(const std::filesystem::path& folder, int64_t steps_done);

  // One write to the operating system, which does not wait for the disk.
  void write(int64_t step, const std::vector<Scalar>& scalars);

  bool good() const { return file_.good(); }

 private:
  void append_event(int64_t step, const std::string& content);

  std::ofstream file_;
};

}  // namespace rwkvtrain

#include "trainer/checkpoint/reader.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/hash.h"
#include "model/io/safetensors.h"
#include "trainer/checkpoint/layout.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

std::ifstream open_part(const fs::path& folder, const std::string& name) {
  std::ifstream file(folder / name, std::ios::binary);
  if (file) return file;
  if (errno == ENOENT || errno == ENOTDIR) throw DamagedCheckpoint("{} is missing", name);
  throw InputError("cannot read {}: {}. Check its permissions and the disk",
                   (folder / name).string(), std::strerror(errno));
}

// Not through a mapping, where a bad sector would end the process.
std::string_view read_piece(std::ifstream& file, const std::string& name, std::string& buffer) {
  file.read(buffer.data(), std::ssize(buffer));
  if (file.bad()) throw DamagedCheckpoint("{} cannot be read: {}", name, std::strerror(errno));
  return {buffer.data(), static_cast<size_t>(file.gcount())};
}

Checkpoint open_checkpoint(const fs::path& run_dir, int64_t step) {
  const fs::path folder = checkpoint_path(run_dir, step);
  Checkpoint checkpoint{folder, read_manifest(folder)};
  if (checkpoint.manifest.progress.step != step) {
    throw DamagedCheckpoint("its manifest is that of step {}", checkpoint.manifest.progress.step);
  }
  for (const ListedFile& file : checkpoint.manifest.files) verify_file(folder, file);
  return checkpoint;
}

// The tensors of all a checkpoint's files: it does not matter which of them holds which.
class StoredTensors {
 public:
  explicit StoredTensors(const Checkpoint& checkpoint) : folder_(checkpoint.folder) {
    for (const ListedFile& file : checkpoint.manifest.files) {
      if (file.name.ends_with(".safetensors")) {
        files_.push_back(read_safetensors(folder_ / file.name));
      }
    }
  }

  const StoredTensor& at(const std::string& name, const std::vector<int64_t>& shape) const {
    for (const TensorFile& file : files_) {
      const StoredTensor* tensor = file.find(name);
      if (tensor != nullptr && tensor->shape == shape) return *tensor;
    }
    throw InputError(
        "the checkpoint {} has no tensor {} of shape {}. Resume it with the rwkvtrain that wrote "
        "it",
        folder_.string(), name, describe_shape(shape));
  }

 private:
  fs::path folder_;
  std::vector<TensorFile> files_;
};

// Row by row, since the checkpoint's ranks may have shared the batch in another way.
void restore_carried(const StoredTensors& stored, int64_t saved_ranks, Learner& learner) {
  const CarriedRows& carried = *learner.runner().carried();
  const auto [own, ranks] = learner.group().ranks();
  const int64_t saved_rows = ceil_div(carried.rows() * ranks, std::max<int64_t>(1, saved_ranks));
  for (size_t entry = 0; entry < carried.table().entries().size(); ++entry) {
    const std::string& name = carried.table().entries()[entry].name;
    const Tensor& state = carried.state().tensors()[entry];
    for (int64_t row = 0; row < carried.rows(); ++row) {
      const int64_t in_batch = own * carried.rows() + row;
      const StoredTensor& saved =
          stored.at(carried_state_name(in_batch / saved_rows, name), {saved_rows, state.cols});
      const int64_t offset = in_batch % saved_rows * state.cols * size_of(saved.dtype);
      write_tensor(learner.weights().backend(), state.row_range(row, 1),
                   static_cast<const char*>(saved.data) + offset, saved.dtype);
    }
  }
}

}  // namespace

Manifest read_manifest(const fs::path& folder) {
  std::ifstream file = open_part(folder, kManifestFile);
  std::error_code ignored;
  const uintmax_t size = fs::file_size(folder / kManifestFile, ignored);
  std::string buffer(std::min<uintmax_t>(size, kMaxManifestBytes + 1), '\0');
  try {
    return parse_manifest(read_piece(file, kManifestFile, buffer));
  } catch (const DamagedCheckpoint&) {
    throw;
  } catch (const InputError& error) {
    throw InputError("cannot open the checkpoint {}: {}", folder.string(), error.what());
  }
}

void verify_file(const fs::path& folder, const ListedFile& file) {
  std::ifstream stream = open_part(folder, file.name);
  std::string buffer(size_t{1} << 20, '\0');
  Hasher hasher;
  int64_t bytes = 0;
  while (stream) {
    const std::string_view piece = read_piece(stream, file.name, buffer);
    hasher.add(piece);
    bytes += std::ssize(piece);
  }
  if (bytes != file.bytes) {
    throw DamagedCheckpoint("{} has {} bytes instead of {}", file.name, with_commas(bytes),
                            with_commas(file.bytes));
  }
  if (hasher.digest() != file.hash) {
    throw DamagedCheckpoint("{} does not match its checksum", file.name);
  }
}

CheckpointSearch search_checkpoints(const fs::path& run_dir) {
  CheckpointSearch search;
  for (const int64_t step : checkpoint_steps(run_dir)) {
    try {
      search.newest_intact = open_checkpoint(run_dir, step);
      return search;
    } catch (const DamagedCheckpoint& damage) {
      search.damaged.push_back({checkpoint_path(run_dir, step), damage.what()});
    }
  }
  if (search.damaged.empty()) return search;
  // Starting again unasked would overwrite the metrics of a run that a backup may still save.
  throw InputError(
      "the checkpoint {} is damaged: {}, and no earlier one is intact. Restore one from a backup, "
      "or choose another run.dir to start again",
      search.damaged[0].folder.string(), search.damaged[0].reason);
}

void restore(const Checkpoint& checkpoint, Learner& learner) {
  const StoredTensors stored(checkpoint);
  Weights& weights = learner.weights();
  for (const Parameter& parameter : weights.table()) {
    if (!weights.owns(parameter)) continue;
    const StoredTensor& values = stored.at(parameter.name, parameter.shape);
    weights.write(parameter, values.data, values.dtype);
    // Format 1 also has a second moment, all zeros, for Muon's matrices. No slot asks for it.
    for (const Slot& slot : learner.optimizer().slots()) {
      const Tensor target = slot.values.part(weights.table().range(parameter));
      if (!target) continue;
      const StoredTensor& state = stored.at(slot.type.name + "." + parameter.name, parameter.shape);
      write_tensor(weights.backend(), target, state.data, state.dtype);
    }
  }
  learner.optimizer().set_updates(checkpoint.manifest.progress.updates);
  if (learner.runner().carried()) {
    restore_carried(stored, checkpoint.manifest.provenance.ranks, learner);
  }
}

}  // namespace rwkvtrain

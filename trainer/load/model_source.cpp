#include "trainer/load/model_source.h"

#include "base/files.h"
#include "base/log.h"
#include "model/io/hugging_face_folder.h"
#include "trainer/checkpoint/layout.h"
#include "trainer/checkpoint/reader.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBestName = "best";

std::optional<Manifest> manifest_beside(const fs::path& model_file) {
  if (model_file.filename() != kModelFile ||
      !is_present(model_file.parent_path() / kManifestFile)) {
    return {};
  }
  return read_manifest(model_file.parent_path());
}

ModelFile open_aloud(const fs::path& path) {
  ModelFile model(path);
  for (const std::string& note : model.file().notes) log_info(note);
  return model;
}

[[noreturn]] void refuse_damaged(const fs::path& checkpoint, const DamagedCheckpoint& damage) {
  throw InputError("the checkpoint {} is damaged: {}. Name an earlier checkpoint's folder instead",
                   checkpoint.string(), damage.what());
}

// The newest checkpoint records which one is the best.
Progress newest_progress(const fs::path& run) {
  const fs::path newest = checkpoint_path(run, checkpoint_steps(run).at(0));
  try {
    return read_manifest(newest).progress;
  } catch (const DamagedCheckpoint& damage) {
    refuse_damaged(newest, damage);
  }
}

fs::path best_checkpoint(const fs::path& run) {
  const Progress progress = newest_progress(run);
  if (!progress.best) {
    const std::vector<int64_t>& earlier = progress.earlier_bests;
    throw InputError(
        "the run in {} has no best checkpoint: {}, or checkpoint.best is false. Give {} for the "
        "newest{}",
        run.string(),
        earlier.empty() ? "it has not been validated"
                        : "it has not been validated since its validation changed",
        run.string(),
        earlier.empty() ? ""
                        : formatted(", or {} for the best until then",
                                    checkpoint_path(run, earlier.back()).string()));
  }
  fs::path folder = checkpoint_path(run, progress.best->step);
  if (is_present(folder)) return folder;
  throw InputError(
      "the best checkpoint of the run in {} was {}, which is gone. Put it back, or name another "
      "checkpoint's folder",
      run.string(), folder.string());
}

// Says which checkpoint a run's folder or RUN/best stands for, where that may be a surprise.
void log_choice(const fs::path& named) {
  if (const std::optional<fs::path> run = run_before_best(named)) {
    if (is_present(named)) {
      return log_warning(
          "{} exists, and is taken in place of the run's best checkpoint. Rename it to get that "
          "checkpoint",
          named.string());
    }
    return log_info("{} is {}", named.string(), best_checkpoint(*run).string());
  }
  if (checkpoint_steps(named).empty()) return;
  const Progress progress = newest_progress(named);
  const std::optional<BestValidation>& best = progress.best;
  if (!best || best->step == progress.step || !is_present(checkpoint_path(named, best->step))) {
    return;
  }
  log_info(
      "taking the newest checkpoint, of step {}. The best, with a validation loss of {:.4f}, is "
      "that of step {}: for it, give {}",
      progress.step, best->loss, best->step, (named / kBestName).string());
}

// The names of the files in a folder that end in .safetensors or .pth.
std::vector<std::string> weight_file_names(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path type = entry.path().extension();
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.')) continue;
    if (type == ".safetensors" || type == ".pth") names.push_back(name);
  }
  return names;
}

[[noreturn]] void refuse_folder_without_model(const fs::path& folder) {
  if (const std::vector<std::string> names = weight_file_names(folder); names.size() == 1) {
    const fs::path file = folder / names[0];
    try {
      const ModelFile model(file);
    } catch (const InputError& error) {  // it says so if the file is an adapter or a state
      throw InputError("the folder {} holds no model: {}", folder.string(), error.what());
    }
    throw InputError("{} is a folder; give the model in it, {}", folder.string(), file.string());
  }
  throw InputError(
      "the folder {} holds no model. Give a run folder that has a checkpoint, a checkpoint folder, "
      "a Hugging Face folder with its config.json, a .safetensors or a .pth",
      folder.string());
}

}  // namespace

std::optional<fs::path> run_before_best(const fs::path& path) {
  const fs::path named = path.has_filename() ? path : path.parent_path();
  if (named.filename() != kBestName || checkpoint_steps(folder_of(named)).empty()) return {};
  return folder_of(named);
}

fs::path find_model_file(const std::string& model) {
  fs::path path = expand_home(model);
  if (const std::optional<fs::path> run = run_before_best(path); run && !is_present(path)) {
    return best_checkpoint(*run) / kModelFile;
  }
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return path;
  if (const auto steps = checkpoint_steps(path); !steps.empty()) {
    return checkpoint_path(path, steps.front()) / kModelFile;
  }
  if (const auto folder = find_hugging_face_folder(path)) return *folder;
  if (is_present(path / kModelFile)) return path / kModelFile;
  refuse_folder_without_model(path);
}

ModelFile open_model(const std::string& model) {
  const fs::path path = find_model_file(model);
  log_choice(expand_home(model));
  // A file that is named outright is taken as it is: the way to rescue a damaged checkpoint.
  if (path == expand_home(model)) return open_aloud(path);
  try {
    for (const ListedFile& file : manifest_beside(path).value_or(Manifest()).files) {
      if (file.name == kModelFile) verify_file(path.parent_path(), file);
    }
  } catch (const DamagedCheckpoint& damage) {
    refuse_damaged(path.parent_path(), damage);
  }
  return open_aloud(path);
}

std::optional<int64_t> trained_context(const ModelFile& model) {
  try {
    if (const auto manifest = manifest_beside(model.file().path)) {
      return config_of(*manifest).data.context;
    }
  } catch (const InputError&) {
    return {};  // the weights are of use without it
  }
  return {};
}

ModelSpec model_spec(const Config& config) {
  if (config.model.load.empty()) return new_model_spec(config);
  return model_spec(config, ModelFile(find_model_file(config.model.load)).spec());
}

}  // namespace rwkvtrain

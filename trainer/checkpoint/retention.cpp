#include "trainer/checkpoint/retention.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/log.h"
#include "trainer/checkpoint/layout.h"
#include "trainer/checkpoint/writer.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

bool finished_its_run(const Manifest& manifest) {
  const Progress& done = manifest.progress;
  return done.step >= total_steps(config_of(manifest), done.step, done.tokens);
}

// The name of something in the checkpoint's folder that the trainer did not put there.
std::optional<std::string> foreign_entry(const fs::path& folder) {
  const std::vector<ListedFile> files = read_manifest(folder).files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (name != kManifestFile && std::ranges::count(files, name, &ListedFile::name) == 0) {
      return name;
    }
  }
  return {};
}

void delete_if_ours(const fs::path& folder) {
  try {
    if (!fs::is_directory(fs::symlink_status(folder))) return;  // moved away, or now a link
    if (const std::optional<std::string> name = foreign_entry(folder)) {
      return log_info("{} is kept, since {} was put into it", folder.string(), printable(*name));
    }
    remove_checkpoint(folder);
  } catch (const std::runtime_error& error) {
    log_warning("an old checkpoint was not deleted: {}", error.what());
  }
}

}  // namespace

void CheckpointRetention::add(const Manifest& saved) {
  if (!std::exchange(has_read_folder_, true)) track_folder(saved);
  track(saved, /*is_final=*/false);  // nothing follows a final checkpoint until the next start
}

void CheckpointRetention::track(const Manifest& manifest, bool is_final) {
  const int64_t step = manifest.progress.step;
  if (manifest.kind == SaveKind::Best) return spare_.push_back(step);
  recent_.push_back({step, is_final || manifest.kind == SaveKind::Milestone});
}

void CheckpointRetention::track_folder(const Manifest& newest) {
  std::vector<int64_t> steps = checkpoint_steps(run_dir_);
  std::ranges::reverse(steps);
  for (const int64_t step : steps) {
    if (step >= newest.progress.step) return;
    try {
      const Manifest manifest = read_manifest(checkpoint_path(run_dir_, step));
      if (manifest.progress.step == step &&
          manifest.provenance.run_id == newest.provenance.run_id) {
        track(manifest, manifest.kind == SaveKind::Regular && finished_its_run(manifest));
      }
    } catch (const InputError&) {
      continue;  // it may be a milestone, or not a checkpoint, so only the user deletes it
    }
  }
}

void CheckpointRetention::prune(int64_t keep, const Progress& progress) {
  for (; std::ssize(recent_) > keep; recent_.pop_front()) {
    if (!recent_.front().is_permanent) spare_.push_back(recent_.front().step);
  }
  for (const int64_t step : std::exchange(spare_, {})) {
    if (progress.best && progress.best->step == step) {
      spare_.push_back(step);
    } else if (std::ranges::count(progress.earlier_bests, step) == 0) {
      delete_if_ours(checkpoint_path(run_dir_, step));
    }
  }
}

}  // namespace rwkvtrain

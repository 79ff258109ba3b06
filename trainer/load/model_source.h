#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "model/io/model_file.h"
#include "trainer/config/config.h"

// MODEL on the command line and in model.load: a run folder (its newest checkpoint), RUN/best (its
// checkpoint with the lowest validation loss), a checkpoint folder, a Hugging Face folder, a
// .safetensors or a .pth. Errors are InputError.

namespace rwkvtrain {

// What ModelFile opens: a file, or a Hugging Face folder.
std::filesystem::path find_model_file(const std::string& model);

// Also checks a checkpoint's weights against their checksum, and logs when a run's newest
// checkpoint is taken and is not its best.
ModelFile open_model(const std::string& model);

// data.context, for a model from one of our checkpoints.
std::optional<int64_t> trained_context(const ModelFile& model);

// The run folder of a path that is RUN/best.
std::optional<std::filesystem::path> run_before_best(const std::filesystem::path& path);

// The shape of model.load, or else the one that the keys give.
ModelSpec model_spec(const Config& config);

}  // namespace rwkvtrain

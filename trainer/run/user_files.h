#pragma once

#include <filesystem>
#include <string>

#include "trainer/config/config.h"

// run.dir may hold files that the user made or edited, under names that the trainer uses too. These
// functions make room without losing any of them. They throw WriteError.

namespace rwkvtrain {

// An unused name for a backup. For metrics.jsonl it is metrics.earlier.jsonl, or else the first
// free metrics.earlier-N.jsonl.
std::filesystem::path earlier_name(const std::filesystem::path& path);

// Copies a file that is about to be changed to its earlier_name, and logs that with the reason.
void keep_copy(const std::filesystem::path& path, const std::string& reason);

// Writes config.yaml, or config.resolved.yaml if config.yaml is the user's own. It keeps a copy of
// one that the trainer wrote, if the user edited it or if it describes another run.
void write_resolved_config(const std::filesystem::path& run_dir, const Config& resolved,
                           bool resumes);

}  // namespace rwkvtrain

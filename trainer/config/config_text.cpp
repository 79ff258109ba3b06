#include "trainer/config/config_text.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/files.h"
#include "base/text_file.h"
#include "trainer/config/presets.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_missing(const std::string& file, const fs::path& path, int error) {
  std::string remedy = "Check the path, which starts at the working directory";
  if (path.has_extension() && find_preset(path.stem().string()) != nullptr) {
    remedy += ". For the preset, write just " + path.stem().string();
  } else if (!path.has_parent_path()) {
    remedy += ", or name a preset: " + preset_names();
  }
  for (const char* extension : {".yaml", ".yml"}) {
    const fs::path other = fs::path(path).replace_extension(extension);
    if (other != path && is_present(other)) remedy = "Did you mean " + other.string() + "?";
  }
  throw InputError("cannot read the config {}: {}. {}", file, std::strerror(error), remedy);
}

std::string read_bytes(const std::string& file) {
  if (const Preset* preset = preset_for(file)) return std::string(preset->text);
  const fs::path path = expand_home(file);
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    throw InputError("{} is a folder, not a config. To resume a run, give {}", file,
                     (path / "config.yaml").string());
  }
  std::ifstream stream(path, std::ios::binary);
  if (!stream) refuse_missing(file, path, errno);
  std::string bytes(kMaxConfigBytes + 1, '\0');
  stream.read(bytes.data(), std::ssize(bytes));
  if (stream.bad()) refuse_missing(file, path, errno);
  if (stream.gcount() > kMaxConfigBytes) {
    throw InputError(
        "{} is over {}, too large for a config. Give a YAML file, such as configs/small.yaml", file,
        human_bytes(kMaxConfigBytes));
  }
  bytes.resize(stream.gcount());
  return bytes;
}

}  // namespace

std::string read_config_text(const std::string& file) {
  TextDecoder decoder(file);
  const std::string bytes = read_bytes(file);
  std::string text(decoder.decode(bytes));
  text += decoder.decode({});
  decoder.finish();
  if (text.find('\0') != std::string::npos) {
    throw InputError("{} is not a text file. Give a YAML config, such as configs/small.yaml", file);
  }
  // YAML allows two things that yaml-cpp 0.7 gets wrong: a lone CR as a line's end, and a tab on a
  // blank line or before a comment. After spaces, a # may be inside a value of several lines.
  std::ranges::replace(text, '\r', '\n');
  for (size_t line = 0; line < text.size();
       line = std::min(text.find('\n', line), text.size()) + 1) {
    const size_t content = std::min(text.find_first_not_of(" \t", line), text.size());
    if (content == text.size() || text[content] == '\n' ||
        (text[content] == '#' && text[line] == '\t')) {
      std::replace(text.data() + line, text.data() + content, '\t', ' ');
    }
  }
  return text;
}

std::string hint_at_stray_characters(const std::string& text) {
  std::istringstream lines(text);
  int64_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    const size_t content = std::min(line.find_first_not_of(' '), line.size());
    const std::string_view rest = std::string_view(line).substr(content);
    const auto hint = [&](const char* words) { return formatted(" (line {}{})", number, words); };
    if (rest.starts_with('\t')) return hint(" is indented with a tab, where YAML needs spaces");
    if (rest.starts_with("```")) return hint(" is a Markdown fence, which is not part of YAML");
    if (rest.starts_with("\u00a0") || rest.find(":\u00a0") < rest.find('#')) {
      return hint(" has a no-break space, as text from a web page may; type a plain space");
    }
  }
  return "";
}

}  // namespace rwkvtrain

#include "tests/fuzz/harness.h"

#include <unistd.h>

#include <cstdlib>

#include "base/files.h"
#include "base/parallel.h"
#include "model/io/model_file.h"

namespace rwkvtrain::fuzz {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  fs::path folder = fs::temp_directory_path() / formatted("rwkvtrain-fuzz-{}", getpid());

  Scratch() { create_folders(folder); }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
};

void write_seeds(const fs::path& folder) {
  int number = 0;
  for (const std::string& seed : seeds())
    OutputFile(folder / formatted("seed-{}", number++)).write(seed);
}

}  // namespace

std::string as_file(const std::string& name, std::string_view bytes) {
  static const Scratch scratch;
  const fs::path path = scratch.folder / name;
  fs::remove(path);  // ext4 flushes a file that is truncated and written again
  OutputFile(path).write(bytes);
  return path.string();
}

void use_tensors(const TensorFile& file) {
  for (const StoredTensor& tensor : file.tensors) tensor.values();
  const ModelFile model(file);
}

}  // namespace rwkvtrain::fuzz

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  rwkvtrain::set_thread_count(1);
  if (const char* folder = std::getenv("FUZZ_SEED_FOLDER")) rwkvtrain::fuzz::write_seeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    rwkvtrain::fuzz::run({data, size});
  } catch (const rwkvtrain::InputError&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}

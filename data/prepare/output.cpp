#include "data/prepare/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "data/shuffle.h"
#include "model/core/files.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;
using Tokens = std::span<const uint16_t>;

constexpr const char* kValidationSuffix = "-val";

// Takes either file's name too, as every reader of a binidx does.
std::string prefix_of(const PrepareOptions& options) {
  fs::path path = expand_home(options.output);
  if (path.extension() == ".bin" || path.extension() == ".idx") path.replace_extension();
  if (!path.has_filename() || path.filename() == "." || path.filename() == "..") {
    throw InputError("--output is \"", options.output, "\", which names no file; give a prefix, ",
                     "such as ", (path / "tokens").string());
  }
  return path.string();
}

// At least one, and never all.
int64_t held_out(double share, int64_t count) {
  return std::clamp<int64_t>(std::llround(share * static_cast<double>(count)), 1, count - 1);
}

double share_of(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

// The lock is on the file that the tokens are about to go to, so it needs no file of its own.
PrepareOutput::Claim::Claim(const std::string& prefix) {
  const auto refuse = [&](const std::string& cause) {
    throw InputError("cannot write ", prefix, ".bin: ", cause, "; choose another --output");
  };
  std::error_code error;
  for (const char* ending : {".bin", ".idx", ".mask"}) {
    if (fs::is_directory(prefix + ending, error)) refuse(prefix + ending + " is a folder");
  }
  fs::create_directories(fs::absolute(prefix).parent_path(), error);
  if (error) refuse(error.message());
  descriptor_ =
      open((prefix + ".bin.rwkvtrain.partial").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse(std::generic_category().message(errno));
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    refuse("another rwkvtrain is writing it");
  }
}

PrepareOutput::Claim::~Claim() { close(descriptor_); }

void PrepareOutput::SetWriter::add(Tokens tokens, bool counted) {
  writer.add(tokens, counted);
  set.tokens += std::ssize(tokens);
  if (counted) set.counted_tokens += std::ssize(tokens);
}

void PrepareOutput::SetWriter::end_document() {
  writer.end_document();
  ++set.documents;
}

PrepareOutput::PrepareOutput(const PrepareOptions& options)
    : options_(options), train_(prefix_of(options)) {
  if (options.validation > 0) validation_.emplace(train_.set.prefix + kValidationSuffix);
  if (options.shuffle || validation_) store_.emplace(train_.set.prefix);
}

std::vector<std::string> PrepareOutput::paths(const PrepareOptions& options) {
  std::vector<std::string> paths;
  for (const char* ending : {".bin", ".idx", ".mask"}) {
    paths.push_back(prefix_of(options) + ending);
    if (options.validation > 0) paths.push_back(prefix_of(options) + kValidationSuffix + ending);
  }
  return paths;
}

void PrepareOutput::add(const EncodedPiece& piece) {
  const auto add_to = [&](auto& target) {
    size_t start = 0;
    for (const EncodedPiece::Run& run : piece.runs) {
      target.add(Tokens(piece.tokens).subspan(start, run.end - start), run.counted);
      if (run.ends_document) target.end_document();
      start = run.end;
    }
  };
  store_ ? add_to(*store_) : add_to(train_);
}

std::string PrepareOutput::stale_validation() const {
  const std::string prefix = train_.set.prefix + kValidationSuffix;
  return !validation_ && is_present(prefix + ".idx") ? prefix : "";
}

int64_t PrepareOutput::document_at(int64_t place) const {
  if (!options_.shuffle) return place;
  return shuffled(place, store_->documents(), Random(options_.seed).fork("order"));
}

bool PrepareOutput::is_held_out(int64_t document) const {
  const int64_t count = store_->documents();
  return validation_ && shuffled(document, count, Random(options_.seed).fork("validation")) <
                            held_out(options_.validation, count);
}

// A few long texts are a common corpus, and a whole one may be far more or less than was asked for.
bool PrepareOutput::documents_miss_the_share() const {
  constexpr int64_t kFewDocuments = 1000;
  if (store_->documents() == 1) return true;
  if (store_->documents() > kFewDocuments) return false;
  int64_t held = 0;
  bool has_chats = false;
  for (int64_t document = 0; document < store_->documents(); ++document) {
    store_->read(document, [&](Tokens tokens, bool counted) {
      held += is_held_out(document) ? std::ssize(tokens) : 0;
      has_chats = has_chats || !counted;
    });
  }
  const double share = share_of(held, store_->tokens());
  return !has_chats && (share > 2 * options_.validation || share < options_.validation / 2);
}

void PrepareOutput::deal_documents(const std::function<void(double)>& report) {
  for (int64_t place = 0; place < store_->documents(); ++place) {
    const int64_t document = document_at(place);
    SetWriter& set = is_held_out(document) ? *validation_ : train_;
    store_->read(document, [&](Tokens tokens, bool counted) { set.add(tokens, counted); });
    set.end_document();
    report(share_of(place + 1, store_->documents()));
  }
}

void PrepareOutput::hold_out_the_end(const std::function<void(double)>& report) {
  const auto refuse = [] {
    throw InputError("--validation cannot split the only document, which is a chat or too short; ",
                     "add data, or leave the option out");
  };
  const int64_t text_tokens = store_->tokens() - 1;
  if (text_tokens < 2) refuse();
  int64_t left_to_train = text_tokens - held_out(options_.validation, text_tokens);
  for (int64_t place = 0; place < store_->documents(); ++place) {
    const bool starts_in_training = left_to_train > 0;
    uint16_t end_of_document = 0;
    store_->read(document_at(place), [&](Tokens tokens, bool counted) {
      if (!counted) refuse();
      if (!tokens.empty()) end_of_document = tokens.back();
      const int64_t count = std::min(std::ssize(tokens), left_to_train);
      left_to_train -= count;
      train_.add(tokens.first(count), true);
      validation_->add(tokens.subspan(count), true);
      report(share_of(train_.set.tokens + validation_->set.tokens, store_->tokens()));
    });
    const bool ends_in_validation = validation_->set.tokens > 0;
    if (starts_in_training && ends_in_validation) train_.add({&end_of_document, 1}, true);
    if (starts_in_training) train_.end_document();
    if (ends_in_validation) validation_->end_document();
  }
}

void PrepareOutput::finish(const std::function<void(double)>& report) {
  if (validation_ && documents_miss_the_share()) {
    hold_out_the_end(report);
  } else if (store_) {
    deal_documents(report);
  }
  store_.reset();
  train_.writer.finish();
  if (validation_) validation_->writer.finish();
}

std::vector<PreparedSet> PrepareOutput::commit() {
  train_.writer.commit();
  if (!validation_) return {train_.set};
  validation_->writer.commit();
  return {train_.set, validation_->set};
}

}  // namespace rwkvtrain

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/binidx_writer.h"
#include "data/prepare/document_store.h"
#include "data/prepare/options.h"
#include "data/prepare/piece.h"

namespace rwkvtrain {

struct PreparedSet {
  std::string prefix;
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t counted_tokens = 0;  // in the loss
};

// The training set and any validation set. Earlier files stay as they are until `commit`.
class PrepareOutput {
 public:
  // Throws InputError if --output cannot be written, or another process is writing it.
  explicit PrepareOutput(const PrepareOptions& options);

  // Every file that these options may replace.
  static std::vector<std::string> paths(const PrepareOptions& options);

  void add(const EncodedPiece& piece);
  int64_t documents() const { return store_ ? store_->documents() : train_.set.documents; }
  int64_t tokens() const { return store_ ? store_->tokens() : train_.set.tokens; }

  // A validation set of an earlier run, which this one does not replace; or nothing.
  std::string stale_validation() const;

  // Shuffles and splits, telling `report` the share that is done, and writes all that is left.
  void finish(const std::function<void(double)>& report);
  // The training set comes first.
  std::vector<PreparedSet> commit();

 private:
  // Holds a prefix against other processes.
  class Claim {
   public:
    explicit Claim(const std::string& prefix);
    ~Claim();
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

   private:
    int descriptor_ = -1;
  };

  struct SetWriter {
    explicit SetWriter(const std::string& prefix) : set{prefix}, claim(prefix), writer(prefix) {}
    void add(std::span<const uint16_t> tokens, bool counted);
    void end_document();

    PreparedSet set;
    Claim claim;
    BinidxWriter writer;
  };

  int64_t document_at(int64_t place) const;
  bool is_held_out(int64_t document) const;
  bool documents_miss_the_share() const;
  void deal_documents(const std::function<void(double)>& report);
  void hold_out_the_end(const std::function<void(double)>& report);

  const PrepareOptions& options_;
  SetWriter train_;
  std::optional<SetWriter> validation_;
  std::optional<DocumentStore> store_;  // when shuffling or splitting
};

}  // namespace rwkvtrain

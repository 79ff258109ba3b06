#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "data/corpus.h"

namespace rwkvtrain {

enum class Order { Cubic, Sequential, Documents, Packed };

const char* name_of(Order order);  // "cubic", as in data.order

struct Sampling {
  Order order = Order::Cubic;
  int64_t context = 0;
  uint64_t seed = 1;
  // For the sequential order: the rows of a batch, if each is to read its own share of the data.
  int64_t shares = 0;
};

// Says which tokens each sample reads, as a pure function of its number. A run's place in its data
// is therefore one integer, the samples read so far, whatever the batch size or number of ranks.
class Sampler {
 public:
  explicit Sampler(int64_t context) : context_(context) {}
  virtual ~Sampler() = default;
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  int64_t context() const { return context_; }

  // From 2 to context + 1 tokens. Samples count from 0, so the official sampler's j is number + 1.
  virtual TokenRange sample(int64_t number) const = 0;
  // Sample n belongs to epoch n / samples_per_epoch().
  virtual int64_t samples_per_epoch() const = 0;

  // Whether the state is reset where a document starts inside a sample.
  virtual bool packs_documents() const { return false; }
  // Whether a row that reads its own share is back at the start of it.
  virtual bool starts_share(int64_t /*number*/) const { return false; }

  // The cubic order's; absent in other orders, and when the data is too short to have one.
  virtual std::optional<int64_t> prime() const { return std::nullopt; }
  // One line for the log.
  virtual std::string describe() const = 0;

 private:
  int64_t context_;
};

// The corpus must outlive the sampler. Throws InputError when the data cannot serve this order.
std::unique_ptr<Sampler> make_sampler(const Corpus& corpus, const Sampling& sampling);

}  // namespace rwkvtrain

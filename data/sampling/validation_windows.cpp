#include "data/sampling/validation_windows.h"

#include <algorithm>
#include <numeric>

#include "data/sampling/loader.h"

namespace rwkvtrain {
namespace {

// Equal shares of `wanted`, of at least 1. What a source has no use for goes to the others.
std::vector<int64_t> share_out(int64_t wanted, const std::vector<int64_t>& available) {
  std::vector<size_t> smallest_first(available.size());
  std::iota(smallest_first.begin(), smallest_first.end(), 0);
  std::ranges::stable_sort(smallest_first, {}, [&](size_t source) { return available[source]; });
  std::vector<int64_t> shares(available.size());
  int64_t sources_left = std::ssize(available);
  for (const size_t source : smallest_first) {
    shares[source] = std::clamp<int64_t>(wanted / sources_left--, 1, available[source]);
    wanted -= shares[source];
  }
  return shares;
}

std::unique_ptr<Sampler> sampler_for(const Corpus& corpus, const Extent& source,
                                     const WindowChoice& choice) {
  if (choice.order == Order::Packed || (choice.order == Order::Documents && source.documents > 0)) {
    return make_sampler(corpus, source, {choice.order, choice.context});
  }
  const auto [start, tokens] = source.tokens;
  const Passage all = choice.starts_texts && source.is_plain_text
                          ? Passage{{start, tokens}, corpus.end_of_document()}
                          : Passage{{start + 1, tokens - 1}};
  return make_window_sampler(all, std::min(choice.context, all.targets.count));
}

}  // namespace

ValidationWindows::ValidationWindows(const Corpus& corpus, const WindowChoice& choice)
    : corpus_(corpus), context_(choice.context) {
  std::vector<int64_t> available;
  for (const Extent& source : corpus.sources()) {
    if (source.tokens.count < 2) continue;
    available.push_back(
        samplers_.emplace_back(sampler_for(corpus, source, choice))->samples_per_epoch());
    names_.push_back(source.name);
  }
  if (samplers_.empty())
    throw InputError("{} has too little data: no file has two tokens", corpus.key());
  for (const int64_t share : share_out(choice.windows, available)) {
    first_windows_.push_back(first_windows_.back() + share);
  }
  are_first_of_stream_ = corpus.sources().size() == 1 && choice.order != Order::Packed &&
                         choice.order != Order::Documents;

  // A loss over no token would read as a perfect 0.
  for (int64_t window = 0; window < count(); ++window) {
    if (!corpus.has_mask() || std::ranges::count(batch(window, 1).targets, kNoTarget) < context_) {
      return;
    }
  }
  throw InputError(
      "{}: its loss mask leaves no token to score in the first {}; take more windows, or add data",
      corpus.key(), with_commas(count() * context_));
}

Batch ValidationWindows::batch(int64_t first, int64_t sequences) const {
  require(first >= 0 && first < count(), "no such validation window");
  Batch batch{.context = context_};
  for (int64_t window = first; window < std::min(first + sequences, count()); ++window) {
    const auto source =
        std::ranges::upper_bound(first_windows_, window) - first_windows_.begin() - 1;
    append_sample(corpus_, *samplers_[source], window - first_windows_[source], batch);
  }
  return batch;
}

std::vector<std::string> ValidationWindows::left_out() const {
  constexpr size_t kMaxLines = 10;
  std::vector<std::string> lines;
  for (size_t source = 0; source < samplers_.size() && lines.size() < kMaxLines; ++source) {
    const bool takes_all = first_windows_[source + 1] - first_windows_[source] ==
                           samplers_[source]->samples_per_epoch();
    const std::string what = samplers_[source]->left_out();
    if (!what.empty() && (takes_all || samplers_[source]->packs_documents())) {
      lines.push_back(names_[source] + ": " + what);
    }
  }
  return lines;
}

}  // namespace rwkvtrain

#include "data/sampling/bin_packing.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rwkvtrain {
namespace {

// The items that are not yet in a row.
class Stock {
 public:
  explicit Stock(std::vector<int64_t> counts) : counts_(std::move(counts)), below_(counts_.size()) {
    for (int32_t length = 1; length < std::ssize(counts_); ++length) {
      below_[length] = counts_[length] > 0 ? length : below_[length - 1];
    }
  }

  int64_t count(int32_t length) const { return counts_[length]; }

  // The longest length up to `limit` that is in stock, or 0.
  int32_t longest(int32_t limit) {
    while (below_[limit] != limit) limit = below_[limit] = below_[below_[limit]];
    return limit;
  }

  // The same, as if one item of length `taken` were gone.
  int32_t longest_beside(int32_t taken, int32_t limit) {
    const int32_t length = longest(limit);
    return length == taken && counts_[length] == 1 ? longest(length - 1) : length;
  }

  void take(int32_t length, int64_t items) {
    counts_[length] -= items;
    if (counts_[length] == 0) below_[length] = length - 1;
  }

 private:
  std::vector<int64_t> counts_;
  std::vector<int32_t> below_;  // a union-find forest whose roots are 0 and the lengths in stock
};

// The length to put next in a row with this much room, or 0 if none fits. It is the longest, unless
// two shorter ones fill the room better. Without that, lengths that lie close together waste
// several times as much.
int32_t choose_length(Stock& stock, int32_t room) {
  constexpr int kPairsToTry = 64;
  int32_t best = stock.longest(room);
  if (best == 0 || best <= room / 3) return best;
  int32_t filled = best + stock.longest_beside(best, room - best);
  int32_t shorter = stock.longest(room / 2);
  for (int tries = 0; tries < kPairsToTry && shorter > 0 && filled < room; ++tries) {
    const int32_t longer = stock.longest_beside(shorter, room - shorter);
    if (shorter + longer > filled) {
      filled = shorter + longer;
      best = std::max(shorter, longer);
    }
    shorter = stock.longest(shorter - 1);
  }
  return best;
}

// Starts each row with the longest item left. Where that is longer than `search_up_to`, the row
// goes on with the longest that fit, which leaves the short items to the rows that can hold three.
std::vector<RowPattern> pack_longest_first(const std::vector<int64_t>& counts,
                                           int64_t search_up_to) {
  const auto capacity = static_cast<int32_t>(counts.size() - 1);
  Stock stock(counts);
  std::vector<RowPattern> patterns;
  while (stock.longest(capacity) > 0) {
    RowPattern& pattern = patterns.emplace_back();
    std::map<int32_t, int64_t> items_by_length;
    int32_t room = capacity;
    for (int32_t length = stock.longest(room); length > 0;) {
      pattern.lengths.push_back(length);
      ++items_by_length[length];
      stock.take(length, 1);
      room -= length;
      length = pattern.lengths[0] > search_up_to ? stock.longest(room) : choose_length(stock, room);
    }
    int64_t repeats = INT64_MAX;
    for (const auto& [length, items] : items_by_length) {
      repeats = std::min(repeats, stock.count(length) / items);
    }
    for (const auto& [length, items] : items_by_length) stock.take(length, repeats * items);
    pattern.rows = 1 + repeats;
  }
  return patterns;
}

}  // namespace

int64_t count_rows(const std::vector<RowPattern>& patterns) {
  int64_t rows = 0;
  for (const RowPattern& pattern : patterns) rows += pattern.rows;
  return rows;
}

std::vector<RowPattern> pack_lengths(const std::vector<int64_t>& counts) {
  const int64_t capacity = std::ssize(counts) - 1;
  int64_t total = 0;
  for (int64_t length = 1; length <= capacity; ++length) total += length * counts[length];
  const int64_t few_enough = (total + total / 200) / capacity + 1;

  std::vector<RowPattern> best = pack_longest_first(counts, capacity);
  for (int64_t percent = 50; percent > 33 && count_rows(best) > few_enough; --percent) {
    std::vector<RowPattern> tried = pack_longest_first(counts, capacity * percent / 100);
    if (count_rows(tried) < count_rows(best)) best = std::move(tried);
  }
  return best;
}

}  // namespace rwkvtrain

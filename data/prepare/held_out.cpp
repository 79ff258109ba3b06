#include "data/prepare/held_out.h"

#include <algorithm>
#include <cmath>

#include "base/shuffle.h"

namespace rwkvtrain {
namespace {

// A document and its copies.
struct CopyGroup {
  uint64_t hash = 0;
  int64_t document = 0;  // the first
  int64_t rank = 0;      // of that document in a seeded shuffle
  int64_t copies = 0;
};

// The groups whose first document has a rank below the limit, by rank. Going by the first alone
// gives every group the same chance, however many copies it has.
std::vector<CopyGroup> draw_groups(const DocumentStore& store, const Random& random,
                                   int64_t limit) {
  std::vector<CopyGroup> groups;
  store.for_each_hash([&](int64_t document, uint64_t hash) {
    const int64_t rank = shuffled(document, store.documents(), random);
    if (rank < limit) groups.push_back({hash, document, rank});
  });
  std::ranges::stable_sort(groups, {}, &CopyGroup::hash);
  store.for_each_hash([&](int64_t document, uint64_t hash) {
    const auto group = std::ranges::lower_bound(groups, hash, {}, &CopyGroup::hash);
    if (group == groups.end() || group->hash != hash) return;
    // Counting starts only if the drawn document is the first of its group.
    if (document < group->document) group->copies = -1;
    if (group->copies >= 0) ++group->copies;
  });
  std::erase_if(groups, [](const CopyGroup& group) { return group.copies <= 0; });
  std::ranges::sort(groups, {}, &CopyGroup::rank);
  return groups;
}

}  // namespace

int64_t held_out_count(double share, int64_t count) {
  return std::max<int64_t>(
      1, std::min<int64_t>(std::llround(share * static_cast<double>(count)), count - 1));
}

std::vector<bool> find_copies(const DocumentStore& store, std::vector<uint64_t> hashes) {
  std::ranges::sort(hashes);
  std::vector<bool> found(store.documents());
  store.for_each_hash([&](int64_t document, uint64_t hash) {
    found[document] = std::ranges::binary_search(hashes, hash);
  });
  return found;
}

std::vector<bool> choose_held_out(const DocumentStore& store, double share, int64_t seed) {
  const int64_t count = store.documents();
  const int64_t wanted = held_out_count(share, count);
  // Without copies, the first draw gives exactly the number that is wanted.
  for (int64_t limit = wanted;; limit *= 2) {
    const std::vector<CopyGroup> groups =
        draw_groups(store, Random(seed).fork("validation"), limit);
    std::vector<uint64_t> hashes;
    int64_t held = 0;
    for (const CopyGroup& group : groups) {
      const bool comes_closer = group.copies < 2 * (wanted - held);
      if (!comes_closer || held + group.copies == count) continue;
      hashes.push_back(group.hash);
      held += group.copies;
    }
    if (10 * held < 9 * wanted && limit < count) continue;
    if (hashes.empty() && groups.size() > 1) {
      hashes.push_back(std::ranges::min(groups, {}, &CopyGroup::copies).hash);
    }
    return find_copies(store, std::move(hashes));
  }
}

}  // namespace rwkvtrain

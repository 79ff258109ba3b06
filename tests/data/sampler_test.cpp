#include "data/sampling/sampler.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "data/sampling/loader.h"
#include "tests/data/token_files.h"

namespace rwkvtrain::test {
namespace {

std::vector<int64_t> starts_of_epoch(const Sampler& sampler, int64_t epoch) {
  std::vector<int64_t> starts;
  for (int64_t i = 0; i < sampler.samples_per_epoch(); ++i) {
    starts.push_back(sampler.sample(epoch * sampler.samples_per_epoch() + i).at(0).targets.start -
                     1);
  }
  return starts;
}

TEST(CubicOrder, FollowsTheOfficialFormulaHoweverLongTheRun) {
  const Corpus corpus = counting_corpus({1030});
  const auto sampler = make_sampler(corpus, {Order::Cubic, 10, 1});
  ASSERT_EQ(sampler->prime(), 101);
  for (int64_t j = 1; j < 300; ++j) {
    const Row expected{{{10 * (62 * j * j * j % 101) + 1, 10}}};
    EXPECT_EQ(sampler->sample(j - 1), expected);
    EXPECT_EQ(sampler->sample(j - 1 + 101 * 1'000'000'000'000'000), expected);
  }
}

TEST(CubicOrder, VisitsEachWindowOnceAtAnySize) {
  for (int32_t tokens = 5; tokens < 130; ++tokens) {
    const Corpus corpus = counting_corpus({tokens});
    const auto sampler = make_sampler(corpus, {Order::Cubic, 4, 1});
    EXPECT_EQ(sampler->prime().has_value(), tokens >= 12);
    const std::vector<int64_t> starts = starts_of_epoch(*sampler, 1);
    const std::set<int64_t> distinct(starts.begin(), starts.end());
    ASSERT_EQ(distinct.size(), starts.size());
    EXPECT_LE(*distinct.rbegin() + 5, tokens);
  }
  EXPECT_TRUE(refuses(
      [] {
        make_sampler(counting_corpus({4}), {Order::Cubic, 4, 1});
      },
      {"data.train", "too little data", "needs 5"}));
}

TEST(CubicOrder, FindsTheOfficialPrimeOfTheReferenceCorpus) {
  SKIP_WITHOUT_SHARED("corpus/manuals-train.bin");
  const Corpus corpus({(shared_dir() / "corpus/manuals-train").string()}, {.vocab_size = 65536});
  EXPECT_EQ(corpus.describe(), "5,212,880 tokens in 686 documents");
  EXPECT_EQ(make_sampler(corpus, {Order::Cubic, 512, 1})->prime(), 10169);
}

TEST(SequentialOrder, StridesByTheContextAndStartsAgain) {
  const Corpus corpus = counting_corpus({3, 3});
  const Batch batch = read_batch(corpus, *make_sampler(corpus, {Order::Sequential, 2, 1}), 0, 3);
  EXPECT_EQ(batch.inputs, (Ids{0, 1, 2, 3, 0, 1}));
  EXPECT_EQ(batch.targets, (Ids{1, 2, 3, 4, 1, 2}));
}

TEST(DocumentsOrder, ShufflesEachEpochFromTheSeed) {
  for (const int32_t count : {1, 2, 3, 16, 17, 100}) {
    const Corpus corpus = counting_corpus(Ids(count, 2));
    const auto order = [&](uint64_t seed, int64_t epoch) {
      return starts_of_epoch(*make_sampler(corpus, {Order::Documents, 4, seed}), epoch);
    };
    std::vector<int64_t> starts = order(1, 0);
    EXPECT_EQ(order(1, 0), starts);
    if (count >= 16) {
      EXPECT_NE(order(1, 1), starts);
      EXPECT_NE(order(2, 0), starts);
    }
    std::sort(starts.begin(), starts.end());
    for (int32_t i = 0; i < count; ++i) ASSERT_EQ(starts[i], 2 * i);
  }
}

TEST(DocumentsOrder, CutsLongOnesPadsShortOnesAndLeavesOutThoseWithNoTarget) {
  const Corpus corpus = counting_corpus({1, 2, 0, 1, 4, 5, 1});
  const auto sampler = make_sampler(corpus, {Order::Documents, 3, 1});
  ASSERT_EQ(sampler->samples_per_epoch(), 3);
  EXPECT_TRUE(sampler->describe().starts_with("documents order: 1 of 3 "));
  std::set<std::pair<Ids, Ids>> rows;
  for (int64_t sample = 0; sample < 3; ++sample) {
    const Batch batch = read_batch(corpus, *sampler, sample, 1);
    rows.emplace(batch.inputs, batch.targets);
  }
  const decltype(rows) expected{
      {{1, 0, 0}, {2, kNoTarget, kNoTarget}}, {{4, 5, 6}, {5, 6, 7}}, {{8, 9, 10}, {9, 10, 11}}};
  EXPECT_EQ(rows, expected);
  EXPECT_TRUE(refuses(
      [] {
        make_sampler(counting_corpus({1, 1}), {Order::Documents, 4, 1});
      },
      {"too little data"}));
}

TEST(Shares, GiveEachRowItsOwnStretchAndRestartItEachEpoch) {
  const Corpus corpus = counting_corpus({5, 11});
  const auto sampler =
      make_sampler(corpus, {.order = Order::Sequential, .context = 2, .shares = 3});
  const std::vector<Ids> steps{{0, 1, 4, 5, 8, 9}, {2, 3, 6, 7, 10, 11}};
  for (int64_t step = 0; step < 4; ++step) {
    const Batch batch = read_batch(corpus, *sampler, 3 * step, 3);
    EXPECT_EQ(batch.inputs, steps[step % 2]);
    EXPECT_EQ(std::ssize(batch.restarted_rows), step % 2 == 0 ? 3 : 0);
  }
  EXPECT_TRUE(refuses(
      [&] {
        make_sampler(corpus, {Order::Sequential, 2, 1, 8});
      },
      {"train.carry_state needs 17"}));
}

TEST(Interleaving, KeepsEachSourceNearItsShareAndSkipsNoneOfItsSamples) {
  const std::vector<double> weights{0.6, 0.01, 0.09, 0.3};
  const Interleaving interleaving(weights);
  for (const int64_t first : {int64_t{0}, int64_t{1'000'000'000'000}}) {
    std::vector<int64_t> next;
    for (size_t source = 0; source < 4; ++source) next.push_back(interleaving.dealt(source, first));
    for (int64_t sample = first; sample < first + 1000; ++sample) {
      const auto [source, number] = interleaving.turn(sample);
      ASSERT_EQ(number, next[source]++);
      ASSERT_NEAR(static_cast<double>(number), weights[source] * static_cast<double>(sample), 2);
    }
  }
}

TEST(Mixture, ReadsEachSourceInItsOwnOrderAndEpochs) {
  const TemporaryFolder folder;
  const std::vector files{counting_file(folder / "a", {4}), counting_file(folder / "b", {9}, 50)};
  const auto mix = [&](const std::vector<double>& weights) {
    return Mixture(files, weights, {.vocab_size = 99}, {Order::Sequential, 1});
  };
  EXPECT_EQ(mix({3, 1}).read(0, 8).inputs, (Ids{0, 1, 50, 2, 0, 1, 51, 2}));
  EXPECT_EQ(mix({3, 1}).epochs(0, 8), 2);
  EXPECT_EQ(mix({3, 1}).epochs(1, 8), 0.25);

  const Fingerprint before = mix({3, 1}).fingerprint();
  EXPECT_EQ(mix({0.75, 0.25}).fingerprint(), before);
  EXPECT_NE(mix({2, 1}).fingerprint(), before);
  std::filesystem::remove(files[1]);
  counting_file(folder / "b", {9}, 51);
  EXPECT_NE(mix({3, 1}).fingerprint(), before);
}

TEST(BatchLoader, GoesOnFromItsPositionAtAnotherBatchSize) {
  const TemporaryFolder folder;
  const Mixture data({counting_file(folder / "t", {1000})}, {}, {.vocab_size = 1000},
                     {Order::Cubic, 4});
  BatchLoader first(data, 5, 3);
  Ids seen = first.next().inputs;
  BatchLoader resumed(data, first.next_sample(), 2);
  for (int step = 0; step < 2; ++step) {
    for (const int32_t id : resumed.next().inputs) seen.push_back(id);
  }
  EXPECT_EQ(seen, data.read(5, 7).inputs);
}

TEST(BatchLoader, AnErrorSurfacesAtItsOwnBatch) {
  const TemporaryFolder folder;
  const Mixture data({counting_file(folder / "t", {100})}, {}, {.vocab_size = 10},
                     {Order::Sequential, 4});
  BatchLoader loader(data, 0, 1);
  EXPECT_EQ(loader.next().targets, (Ids{1, 2, 3, 4}));
  EXPECT_EQ(loader.next().targets, (Ids{5, 6, 7, 8}));
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(refuses([&] { loader.next(); }, {"id 10"}));
    EXPECT_EQ(loader.next_sample(), 2);
  }
}

}  // namespace
}  // namespace rwkvtrain::test

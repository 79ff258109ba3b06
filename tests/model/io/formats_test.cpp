#include "base/hash.h"
#include "model/io/pickle.h"
#include "model/io/pth.h"
#include "model/io/safetensors.h"
#include "tests/support/bad_input.h"
#include "tests/support/file_formats.h"
#include "tests/support/paths.h"

namespace rwkvtrain::test {
namespace {

using Values = std::vector<double>;

class Safetensors : public testing::Test {
 protected:
  TensorFile read(const std::string& bytes) { return read_safetensors(put_file(path, bytes)); }

  auto refused(const std::string& header, size_t data_bytes, const std::string& cause) {
    return refuses([&] { read(safetensors_file(header, std::string(data_bytes, 'x'))); },
                   {path, cause});
  }

  static std::string entry(const std::string& name, const std::string& shape,
                           const std::string& offsets, const std::string& dtype = "F32") {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
           R"(],"data_offsets":[)" + offsets + "]}";
  }

  TemporaryFolder folder;
  std::string path = (folder / "m.safetensors").string();
};

TEST_F(Safetensors, ReadsEveryTypeAtAnyAlignment) {
  const TensorFile file = read(safetensors_file(
      R"({"__metadata__":null,)" + entry("half", "2", "1,5", "F16") + "," +
          entry("byte", "", "0,1", "U8") + "," + entry("brain", "1", "5,7", "BF16") + "," +
          entry("none", "0,3", "7,7") + "," + entry("double", "1", "7,15", "F64") + "} ",
      "\7" + raw<uint16_t>({0x3c00, 0xc100, 0x4040}) + raw<double>({0.1})));
  EXPECT_EQ(file.at("byte").values(), Values{7});
  EXPECT_EQ(file.at("half").values(), (Values{1, -2.5}));
  EXPECT_EQ(file.at("brain").values(), Values{3});
  EXPECT_EQ(file.at("none").values(), Values{});
  EXPECT_EQ(file.at("double").values(), Values{0.1});
}

TEST_F(Safetensors, WhatIsWrittenReadsBackAndEveryCutIsRefused) {
  const std::vector<float> weights{1, 2, 3, 4, 5, 6};
  const int32_t token = -9;
  const uint64_t hash = write_safetensors(
      path, {{"w", DType::F32, {2, 3}, weights.data()}, {"t", DType::I32, {}, &token}},
      {{"note", "\"quoted\"\n"}});
  const std::string bytes(MappedFile(path).bytes());
  EXPECT_EQ(hash, hash_bytes(bytes));
  EXPECT_EQ(load<uint64_t>(bytes.data()) % 8, 0U);
  const TensorFile file = read(bytes);
  EXPECT_EQ(file.at("w").shape, (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(file.at("w").values(), (Values{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(file.at("t").values(), Values{-9});
  EXPECT_EQ(file.metadata.at("note"), "\"quoted\"\n");
  for (size_t size = 9; size < bytes.size(); ++size) {
    EXPECT_TRUE(refuses([&] { read(bytes.substr(0, size)); }, {path, "cut off"})) << size;
  }
}

TEST_F(Safetensors, NamesWhatIsWrongWithAHeader) {
  const std::string a = "{" + entry("a", "1", "0,4");
  EXPECT_TRUE(refused(a, 4, "not JSON"));
  EXPECT_TRUE(refused(a + "}", 5, "1 bytes follow"));
  EXPECT_TRUE(refused(a + "," + entry("a", "1", "4,8") + "}", 8, "twice"));
  EXPECT_TRUE(refused(a + "," + entry("b", "1", "2,6") + "}", 6, "overlaps"));
  EXPECT_TRUE(refused("{" + entry("a", "2", "0,4") + "}", 4, "needs 8 bytes"));
  EXPECT_TRUE(refused("{" + entry("a", "-1", "0,4") + "}", 4, "malformed"));
  EXPECT_TRUE(refused("{" + entry("a", "1", "0") + "}", 4, "two offsets"));
  EXPECT_TRUE(refused("{" + entry("a", "1", "0,1", "F8_E4M3") + "}", 1, "F8_E4M3"));
  EXPECT_TRUE(refused("{" + entry("a", "4294967296,4294967296", "0,0") + "}", 0, "impossible"));
  EXPECT_TRUE(refused(R"({"a":{"shape":)" + std::string(100'000, '['), 0, "malformed"));
  EXPECT_TRUE(refuses([&] { read(raw<int64_t>({-1}) + "{}"); }, {"the limit is 16"}));
  EXPECT_TRUE(refuses([&] { read("<!DOCTYPE html>"); }, {"not a safetensors", "<!DOCTYPE"}));
}

class Pth : public testing::Test {
 protected:
  TensorFile read(const std::string& bytes) { return read_pth(MappedFile(put_file(path, bytes))); }

  std::string file_of(const std::string& value, bool zip64 = false) {
    return pth_file(whole_pickle(value), {storage}, zip64);
  }

  auto refused(const std::string& bytes, const std::string& cause) {
    return refuses([&] { read(bytes); }, {path, cause});
  }

  auto refused_tensor(const PickledTensor& tensor, const std::string& cause) {
    return refused(file_of(pickled_dict({{"w", pickled_tensor(tensor)}})), cause);
  }

  TemporaryFolder folder;
  std::string path = (folder / "m.pth").string();
  std::string storage = raw<float>({0, 1, 2, 3, 4, 5});
  std::string one_tensor = pickled_dict({{"w", pickled_tensor({.shape = {6}, .strides = {1}})}});
};

TEST_F(Pth, ReadsViewsOfASharedStorage) {
  const TensorFile file = read(file_of(pickled_dict({
      {"_forward_module.dense",
       pickled_tensor({.shape = {2, 1, 3}, .strides = {3, 999, 1}}) + "q\5"},
      {"tied", "h\5"},
      {"model._orig_mod.turned", pickled_tensor({.shape = {3, 2}, .strides = {1, 3}})},
      {"odd", pickled_tensor({.shape = {3}, .strides = {2}, .offset = 1, .as_parameter = true})},
  })));
  EXPECT_EQ(file.at("dense").values(), (Values{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(file.at("tied").values(), (Values{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(file.at("turned").values(), (Values{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(file.at("odd").values(), (Values{1, 3, 5}));
}

TEST_F(Pth, ReadsZip64) {
  EXPECT_EQ(read(file_of(one_tensor, true)).at("w").values(), (Values{0, 1, 2, 3, 4, 5}));
}

TEST_F(Pth, FindsTheWeightsInATrainingCheckpoint) {
  const TensorFile file =
      read(file_of(pickled_dict({{"epoch", "K\3"}, {"state_dict", one_tensor}})));
  ASSERT_EQ(file.tensors.size(), 1U);
  EXPECT_EQ(file.tensors[0].name, "w");
}

TEST_F(Pth, ReadsMetadataEntries) {
  const TensorFile file = read(zip_file({{"a/data.pkl", whole_pickle(pickled_dict({}))},
                                         {"a/metadata/style", "g1"},
                                         {"a/version", "3"}}));
  EXPECT_EQ(file.metadata, (Metadata{{"style", "g1"}}));
}

TEST_F(Pth, RefusesAnyOtherPythonObject) {
  EXPECT_TRUE(refused(file_of("cbuiltins\nprint\n" + pickled("hi") + "\x85R"), "builtins.print"));
  EXPECT_TRUE(refused(file_of(pickled("builtins") + pickled("print") + "\x93"), "never runs code"));
  EXPECT_TRUE(refused(file_of(pickled_dict({{"epoch", "K\3"}})), "epoch, which is not a tensor"));
  EXPECT_TRUE(refused(file_of("]"), "does not hold a dictionary"));
}

TEST_F(Pth, RefusesATensorThatLeavesItsStorage) {
  EXPECT_TRUE(refused_tensor({{7}, {1}}, "larger than its data"));
  EXPECT_TRUE(refused_tensor({{6}, {1}, 1}, "larger than its data"));
  EXPECT_TRUE(refused_tensor({{2, 2}, {4, 2}}, "larger than its data"));
  EXPECT_TRUE(refused_tensor({{3}, {INT64_MAX}}, "larger than its data"));
  EXPECT_TRUE(refused_tensor({{1 << 30}, {0}}, "larger than its data"));
  EXPECT_TRUE(refused_tensor({{INT64_MAX, 2}, {1, 1}}, "impossible shape"));
  EXPECT_TRUE(refused_tensor({{2}, {-1}, 3}, "malformed size"));
  EXPECT_TRUE(refused_tensor({{2}, {1}, 0, "9"}, "has no data"));
  EXPECT_TRUE(refused_tensor({{2}, {1}, 0, "0", "LongStorage"}, "torch.LongStorage"));
}

TEST_F(Pth, NamesDamageToTheZip) {
  std::string bytes = file_of(one_tensor);
  EXPECT_TRUE(refused(bytes.substr(0, bytes.size() - 30), "cut off"));
  bytes[bytes.find(storage) + 5] ^= 1;
  EXPECT_TRUE(refused(bytes, "data/0 fails its CRC"));
  EXPECT_TRUE(refused(zip_file({{"notes.txt", "x"}}), "no data.pkl"));
  EXPECT_TRUE(refused(zip_file({{"a/data.pkl", "x"}, {"a/byteorder", "big"}}), "little-endian"));
  EXPECT_TRUE(refused("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "legacy format"));
}

TEST_F(Pth, RefusesAPickleThatIsCutOffOrPastTheLimits) {
  const std::string pickle = whole_pickle(one_tensor);
  for (size_t size = 0; size < pickle.size(); ++size) {
    EXPECT_TRUE(refused(pth_file(pickle.substr(0, size), {storage}), "cut off")) << size;
  }
  EXPECT_TRUE(refused(file_of(std::string(65, '(')), "64 levels"));
  // A tuple two million deep, which must not overflow the stack when it is freed.
  EXPECT_TRUE(refused(file_of("N" + std::string(kMaxPickleOperations, '\x85')), "operations"));
}

TEST(ReferenceFiles, ThePthAndTheSafetensorsHoldTheSameTensors) {
  SKIP_WITHOUT_SHARED("reference/tiny.pth");
  const TensorFile pth = read_pth(MappedFile(shared_dir() / "reference/tiny.pth"));
  const TensorFile safetensors = read_safetensors(shared_dir() / "reference/tiny.safetensors");
  ASSERT_EQ(pth.tensors.size(), safetensors.tensors.size());
  for (const StoredTensor& tensor : safetensors.tensors) {
    EXPECT_EQ(pth.at(tensor.name).shape, tensor.shape) << tensor.name;
    EXPECT_TRUE(pth.at(tensor.name).values() == tensor.values()) << tensor.name;
  }
}

}  // namespace
}  // namespace rwkvtrain::test

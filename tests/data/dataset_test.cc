#include "data/dataset.h"

#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>
#include <set>

#include "core/atomic_file.h"
#include "core/cast.h"
#include "core/error.h"
#include "core/mapped_file.h"
#include "data/npz_writer.h"
#include "data/open_dataset.h"
#include "data/stored_array.h"
#include "graph/onnx_io.h"

namespace mpconvert {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Le;
using testing::ThrowsMessage;
using Integers = std::vector<int64_t>;

class Counting : public Dataset {
 public:
  size_t size() const override { return 20; }
  std::string name(size_t index) const override { return cat(index); }
  Feed load(size_t index) const override {
    ++loads;
    if (index == 13) throw InputError("unlucky");
    return {{"x", Tensor::scalar<int64_t>(index)}};
  }
  mutable std::atomic<int> loads = 0;
};

TEST(Views, ChosenIndicesAreDistinctSeededAndSpread) {
  const auto chosen = choose_indices(1000, 50, 1);
  EXPECT_EQ(std::set(chosen.begin(), chosen.end()).size(), 50);
  EXPECT_LT(chosen.front(), 200);
  EXPECT_GT(chosen.back(), 800);
  EXPECT_EQ(chosen, choose_indices(1000, 50, 1));
  EXPECT_NE(chosen, choose_indices(1000, 50, 2));
  EXPECT_THAT(choose_indices(3, 9, 1), ElementsAre(0, 1, 2));
}

TEST(Views, CacheStopsAtItsLimit) {
  const auto source = std::make_shared<Counting>();
  const DatasetPtr view = cached(subset(source, {4, 2, 9}), 2 * sizeof(int64_t));
  Integers seen;
  for (size_t i = 0; i < 6; ++i) seen.push_back(to_integer(view->load(i % 3).at("x")));
  EXPECT_THAT(seen, ElementsAre(4, 2, 9, 4, 2, 9));
  EXPECT_EQ(source->loads, 4);
}

TEST(Views, PrefetchingLoadsEachSampleOnceAndKeepsErrors) {
  const auto source = std::make_shared<Counting>();
  const DatasetPtr view = prefetched(subset(source, {0, 1, 2, 3, 4, 5}));
  for (size_t i = 0; i < 12; ++i) EXPECT_EQ(to_integer(view->load(i % 6).at("x")), i % 6);
  EXPECT_EQ(source->loads, 12);
  const DatasetPtr failing = prefetched(source);
  failing->load(12);
  EXPECT_THROW(failing->load(13), InputError);
}

class Files : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(mkdtemp(root_.data())); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  std::string path(const std::string& name) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + '/' + name).parent_path());
    return root_ + '/' + name;
  }
  void add(const std::string& name, int64_t rows = 1) const {
    write_npz(path("data/" + name), {{"x", Tensor::zeros(DType::fp32, {rows, 3})}});
  }
  DatasetPtr open(const std::string& batch = "batch") const {
    return open_dataset(path("data"),
                        parse_model(cat("g (float[", batch, ",3] x) => (float[", batch, ",3] y) { y = Relu(x) }")))
        .samples;
  }
  static Integers all_labels(const DatasetPtr& dataset) {
    Integers all;
    for (size_t i = 0; i < dataset->size(); ++i) {
      for (const int64_t label : dataset->labels(i)) all.push_back(label);
    }
    return all;
  }
  Integers labelled_by(std::string_view table, const std::string& batch = "batch") const {
    write_file(path("labels.csv"), table);
    return all_labels(with_labels(open(batch), path("labels.csv")));
  }

  std::string root_ = testing::TempDir() + "mpconvert-XXXXXX";
};

TEST_F(Files, WriterWidensAndRepeats) {
  const Feed arrays{{"a/b:0", cast(Tensor::vector<float>({1.5F, -2}), DType::bf16)},
                    {"empty", Tensor(DType::int64, {0, 2})}};
  write_npz(path("a.npz"), arrays);
  write_npz(path("b.npz"), arrays);
  EXPECT_EQ(MappedFile::open(path("a.npz"))->bytes(), MappedFile::open(path("b.npz"))->bytes());
  const auto entries = open_numpy(path("a.npz"));
  EXPECT_EQ(entries.at(0).key, "a/b:0");
  EXPECT_EQ(entries.at(0).open().dtype, DType::fp32);
  EXPECT_THAT(to_floats(entries.at(0).open().load()), ElementsAre(1.5F, -2));
  EXPECT_THAT(entries.at(1).open().shape, ElementsAre(0, 2));
}

TEST_F(Files, CompressedStackReadsInAnyOrder) {
  const std::string file = MPCONVERT_SOURCE_DIR "/samples/fashion/data/images.npz";
  const StoredArray images = open_numpy(file).at(0).open();
  const Tensor whole = open_numpy(file).at(0).open().load();
  for (const int64_t row : {200, 399, 0, 1, 123, 122, 398, 45}) {
    EXPECT_EQ(to_floats(images.read(row * 784, 784)), to_floats(whole.part(row * 784, {784})));
  }
}

TEST_F(Files, LabelTablesAsPeopleWriteThem) {
  add("a.npz");
  add("b, c.npz");
  for (const char* table : {
           "a.npz,2\n\"b, c.npz\",0",
           "\xef\xbb\xbf\"File\",\"Label\"\r\n\"b, c.npz\",0\r\n\r\n a.npz , 2.0 \r\nunused.npz,1\r\n",
           "# made by hand, twice\n./data/a.npz\t2\rdata\\b, c.npz\t0\r",
           "label;note;path\n2;\"two\nlines\";/elsewhere/a.npz\n0;;b, c\n;;\n",
           ",file,label\n0,a.npz,2\n1,\"b, c.npz\",0\n",
           "a.npz  2\n\"b, c.npz\" 0\n",
           "2.000000000000000000e+00\n0\n",
           "sep=;\r\na.npz;2\r\nb, c.npz;0\r\n",
           "index,label\n0,2\n1,0\n",
           ",name,label\n0,\"b, c.npz\",0\n1,a.npz,2\n",
           "\tname\tcategory\n0\tb, c\t0\n1\ta\t2\n",
           "id;Unnamed: 0;split;name;label\n0;7;val;b, c;0\n1;3;val;a;2\n",
           ";0;1\n0;b, c.npz;0\n1;a.npz;2\n",
           "0;b, c.npz;0\n1;a.npz;2\n2;unused.npz;1\n",
           ";label\nb, c.npz;0\na.npz;2\n",
           ",0\n0,2\n1,0\n",
           "Our classes\n\nfile;label\nb, c.npz;0\nfile;label\na.npz;2\nTotal;2\n",
       }) {
    EXPECT_THAT(labelled_by(table), ElementsAre(2, 0)) << table;
  }
}

TEST_F(Files, AnIndexDoesNotStandForNumberedFiles) {
  add("0.npz");
  add("1.npz");
  for (const char* table :
       {",name,label\n0,1.npz,0\n1,0.npz,2\n", ",id,label\n0,1,0\n1,0,2\n", ",id,label\n1,0,2\n0,1,0\n"}) {
    EXPECT_THAT(labelled_by(table), ElementsAre(2, 0)) << table;
  }
  EXPECT_THAT([&] { labelled_by(",name,label\n0,b.png,0\n1,a.png,2\n"); },
              ThrowsMessage<InputError>(HasSubstr("no line for")));
}

TEST_F(Files, BadLabelTablesAreRefused) {
  add("a.npz");
  add("b.npz");
  const std::pair<const char*, const char*> cases[] = {
      {"a.npz,2\n", "no line for"},
      {"a.npz,2\nb.npz,cat\n", "line 2"},
      {"a.npz,2\nb.npz,-1\n", "'-1'"},
      {"a.npz,2\nb.npz\n", "1 column"},
      {"a.npz,2\nb.npz,1\na.npz,0\n", "different classes"},
      {"a.npz,2\n\"b.npz,1\n", "never closed"},
      {"1\n2\n0\n", "3 labels"},
      {"file,label\n,2\n,1\n", "names no file"},
      {"file,label\n", "no labels"},
      {"", "empty"},
  };
  for (const auto& [table, words] : cases) {
    EXPECT_THAT([&] { labelled_by(table); },
                ThrowsMessage<InputError>(AllOf(HasSubstr(words), HasSubstr("labels.csv"))));
  }
}

TEST_F(Files, LabelsFollowRowsIntoBatches) {
  add("all.npz", 3);
  EXPECT_THAT(labelled_by("2\n0\n1\n", "2"), ElementsAre(2, 0, 1, 2));
  EXPECT_THAT(labelled_by("all.npz,2\nall.npz,0\nall.npz,1\n"), ElementsAre(2, 0, 1));
  EXPECT_THAT(labelled_by(",origin,label\n0,c.png,2\n1,a.png,0\n2,b.png,1\n"), ElementsAre(2, 0, 1));
  write_npz(path("hot.npz"), {{"y", Tensor::from<float>({3, 3}, {0, 0, 1, 1, 0, 0, 0, 1, 0})}});
  EXPECT_THAT(all_labels(with_labels(open(), path("hot.npz"))), ElementsAre(2, 0, 1));
}

TEST_F(Files, ClassFoldersCountOnlyIfAllClassesAreThere) {
  add("dog/1.npz");
  add("dog/2.npz");
  add("cat/1.npz");
  EXPECT_THAT(all_labels(open()), IsEmpty());
  add("Yak/1.npz");
  EXPECT_THAT(all_labels(open()), ElementsAre(0, 1, 2, 2));
}

Feed synthetic(const char* text, size_t index = 0, const SyntheticSettings& settings = {}) {
  return synthetic_dataset(parse_model(text), settings)->load(index);
}

TEST(Synthetic, IndicesStayInsideTheirTables) {
  const char* model = R"(g (int64[1,300] a, int32[1,300] b, float[5,2] table) => (float[1,300,2] y, float[1,300,2] z) {
    two = Constant<value = int64 {2}>()
    shifted = Add(a, two)
    y = Gather(table, shifted)
    wide = Cast<to=7>(b)
    z = Gather(table, wide) })";
  const Integers a = to_integers(synthetic(model).at("a")), b = to_integers(synthetic(model).at("b"));
  EXPECT_THAT(std::set(a.begin(), a.end()), ElementsAre(0, 1, 2));
  EXPECT_THAT(std::set(b.begin(), b.end()), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Synthetic, DecoderLengthsAgree) {
  const char* model = R"(g (float[b,s,4] x, int64[b,t] m, int64[b,s] position_ids, float[b,p,4] past)
      => (float[b,t,4] present, bool[b,t] keep) {
    fresh = Relu(x)
    present = Concat<axis=1>(past, fresh)
    keep = Cast<to=9>(m) })";
  const Feed feed = synthetic(model, 1, {.dims = {{"s", 3}, {"p", 5}}});
  EXPECT_THAT(feed.at("past").shape(), ElementsAre(1, 5, 4));
  EXPECT_THAT(to_integers(feed.at("position_ids")), ElementsAre(5, 6, 7));
  EXPECT_THAT(to_integers(feed.at("m")), ElementsAre(1, 1, 1, 1, 1, 1, 0, 0));
}

TEST(Synthetic, ScalarsShapesAndDomains) {
  const Feed feed = synthetic(R"(g (int64 rate, int64[2] shape, float[12] p) => (bool e, float[3,4] y) {
    usual = Constant<value = int64 {16000}>()
    e = Equal(rate, usual)
    l = Log(p)
    y = Reshape(l, shape) })");
  EXPECT_EQ(to_integer(feed.at("rate")), 16000);
  EXPECT_THAT(to_integers(feed.at("shape")), ElementsAre(3, 4));
  EXPECT_THAT(to_floats(feed.at("p")), Each(Ge(1)));
}

TEST(Synthetic, PicturesTakeTheRangeThatTheModelScalesDown) {
  const Feed feed = synthetic(R"(g (float[n,1,h,w] x) => (float[n,1,h,w] y) {
    top = Constant<value = float {255}>()
    k = Constant<value = float[1,1,1,1] {1}>()
    unit = Div(x, top)
    y = Conv(unit, k) })");
  const std::vector<float> pixels = to_floats(feed.at("x"));
  EXPECT_THAT(feed.at("x").shape(), ElementsAre(1, 1, 224, 224));
  EXPECT_THAT(*std::max_element(pixels.begin(), pixels.end()), AllOf(Ge(200), Le(255)));
}

TEST(Synthetic, SizesThatTheModelRejectsAreTriedAgain) {
  const Feed feed = synthetic(R"(g (float[n,m] x) => (float[2,64] y) {
    shape = Constant<value = int64[2] {2, 64}>()
    y = Reshape(x, shape) })");
  EXPECT_THAT(feed.at("x").shape(), ElementsAre(1, 128));
}

TEST(Synthetic, SettingsAreSeededAndChecked) {
  const char* model = "g (float[n,4] x) => (float[n,4] y) { y = Relu(x) }";
  EXPECT_EQ(to_floats(synthetic(model).at("x")), to_floats(synthetic(model).at("x")));
  EXPECT_NE(to_floats(synthetic(model).at("x")), to_floats(synthetic(model, 0, {.seed = 1}).at("x")));
  EXPECT_THAT(synthetic(model, 0, {.shapes = {{"x", {7, 4}}}}).at("x").shape(), ElementsAre(7, 4));
  EXPECT_THROW(synthetic(model, 0, {.shapes = {{"x", {7, 5}}}}), InputError);
  EXPECT_THROW(synthetic(model, 0, {.shapes = {{"z", {7, 4}}}}), InputError);
  EXPECT_THROW(synthetic(model, 0, {.dims = {{"m", 2}}}), InputError);
}

}  // namespace
}  // namespace mpconvert

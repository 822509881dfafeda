#include "runtime/interpreter.h"

#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <oneapi/dnnl/dnnl.hpp>
#include <thread>

#include "core/cast.h"
#include "core/error.h"
#include "core/text.h"
#include "graph/edit.h"
#include "graph/onnx_io.h"
#include "kernels/cache.h"

namespace mpconvert {
namespace {

using testing::ElementsAre;

Tensor wave(Shape shape) {
  Tensor tensor(DType::fp32, std::move(shape));
  float phase = 0;
  for (float& element : tensor.mutable_values<float>()) element = std::sin(phase += 0.7F);
  return tensor;
}

// Has a convolution, a fused chain with a long reach, 16-bit values and a computed constant.
Model residual_model() {
  Model model = parse_model(R"(g (float[1,2,5] x) => (float[1,2,5] y) <float[2,2,1] w = {1, -2, 3, 0.5}> {
    v = Neg(w)
    early = Abs(x)
    c = Conv(x, v)
    h = Cast<to=10>(c)
    square = Mul(h, h)
    f = Cast<to=1>(square)
    y = Add(f, early)
  })");
  make_names_unique(model);
  return model;
}

struct Recorder : Observer {
  std::map<std::string, Tensor> values;
  int64_t work = 0;
  void on_value(const Value& value, const Tensor& tensor) override { values[value.name] = tensor; }
  void on_work(const Node& /*node*/, int64_t multiply_adds) override { work += multiply_adds; }
};

TEST(Interpreter, GivesTheSameResultWhereverARunIsCut) {
  const Model model = residual_model();
  const Interpreter interpreter(model), other(model);
  const Feed feed = {{"x", wave({1, 2, 5})}};
  const std::vector<float> whole = to_floats(interpreter.run(feed)[0].tensor);
  for (size_t first = 0; first <= 7; ++first) {
    for (size_t second = first; second <= 7; ++second) {
      Frame frame = interpreter.start(feed);
      interpreter.advance(frame, first);
      const Frame copy = frame;
      other.advance(frame, second);
      EXPECT_EQ(to_floats(interpreter.finish(frame)[0].tensor), whole);
      EXPECT_EQ(to_floats(interpreter.finish(copy)[0].tensor), whole);
    }
  }
}

TEST(Interpreter, FramesHoldTheLiveValuesInTheirOwnTypes) {
  const Model model = residual_model();
  const Interpreter interpreter(model);
  EXPECT_THAT(interpreter.live_names(1), ElementsAre("x"));
  EXPECT_THAT(interpreter.live_names(4), ElementsAre("early", "h"));
  Frame frame = interpreter.start({{"x", wave({1, 2, 5})}});
  interpreter.advance(frame, 4);
  EXPECT_EQ(frame.live.size(), 2);
  EXPECT_EQ(cat(frame.live["h"].tensor), "fp16[1, 2, 5]");
}

TEST(Interpreter, ObserversKeepDenseValuesThatLaterNodesDoNotOverwrite) {
  const Model model = residual_model();
  Recorder recorder;
  const Tensor x = wave({1, 2, 5});
  Interpreter(model, {}, [](const Value& value) { return value.name != "f"; }).run({{"x", x}}, &recorder);
  EXPECT_EQ(recorder.values.size(), 7);
  EXPECT_EQ(recorder.work, 20);
  const std::vector<float> in = to_floats(x), c = to_floats(recorder.values["c"]);
  EXPECT_NEAR(c[1], -in[1] + 2 * in[6], 1e-6);
  EXPECT_EQ(recorder.values["h"].dtype(), DType::fp32);
  EXPECT_EQ(to_floats(recorder.values["h"]), to_floats(cast(recorder.values["c"], DType::fp16)));
}

TEST(Interpreter, StepsThroughAHundredThousandNodes) {
  Model model = parse_model("g (float[1] x) => (float[1] y) { y = Neg(x) }");
  Graph& graph = *model.graph;
  Value* sum = graph.inputs()[0];
  const size_t count = 100'000;
  for (size_t i = 1; i < count; ++i)
    sum = graph.emit(graph.outputs()[0]->producer(), "Add", cat("sum", i), {sum, graph.inputs()[0]}, sum->type);
  graph.outputs()[0]->producer()->set_input(0, sum);
  const Interpreter interpreter(model);
  Frame frame = interpreter.start({{"x", Tensor::vector<float>({1})}});
  for (size_t position = 1; position < count; ++position) interpreter.advance(frame, position);
  EXPECT_EQ(to_number(interpreter.finish(frame)[0].tensor), -100'000);
}

TEST(Interpreter, CountsMultiplyAddsFromStaticShapes) {
  const Model model =
      parse_model(R"(g (float[N,3,4] a, float[4,5] b) => (float[N,3,5] y, float[N,3,5] z, float[5,5] t) {
    y = MatMul(a, b)
    z = Einsum<equation="...ij,jk->...ik">(a, b)
    t = Gemm<transA=1>(b, b)
  })");
  const std::vector<Node*> nodes = model.graph->nodes();
  EXPECT_EQ(static_multiply_adds(*nodes[0]), std::nullopt);
  EXPECT_EQ(static_multiply_adds(*nodes[0], 2), 120);
  EXPECT_EQ(static_multiply_adds(*nodes[1], 2), 120);
  EXPECT_EQ(static_multiply_adds(*nodes[2]), 100);
}

// The sums may differ in their last fp32 bit, which can tip a rare one to the neighbouring 16-bit value.
void expect_rounding_as_the_hardware(DType dtype, dnnl::memory::data_type type) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::memory::desc matrix({64, 64}, type, dnnl::memory::format_tag::ab);
  const dnnl::matmul::primitive_desc plan(engine, matrix, matrix, matrix, {}, true);
  if (!plan) GTEST_SKIP() << "oneDNN has no " << cat(dtype) << " product on this CPU";
  Tensor a = cast(wave({64, 64}), dtype), product(dtype, {64, 64});
  const dnnl::memory input(matrix, engine, a.mutable_bytes()), output(matrix, engine, product.mutable_bytes());
  dnnl::matmul(plan).execute(dnnl::stream(engine),
                             {{DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, input}, {DNNL_ARG_DST, output}});

  const std::string_view name = info(dtype).onnx_name;
  const Model model = parse_model(cat("g (", name, "[64,64] a) => (", name, "[64,64] y) { y = MatMul(a, a) }"));
  const std::vector<float> ours = to_floats(Interpreter(model).run({{"a", a}})[0].tensor), theirs = to_floats(product);
  size_t different = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    EXPECT_NEAR(ours[i], theirs[i], std::ldexp(std::fabs(ours[i]), 1 - info(dtype).precision_bits) + 1e-5);
    different += ours[i] != theirs[i];
  }
  EXPECT_LT(different, ours.size() / 50);
}

TEST(Rounding, MatchesRealBf16Products) { expect_rounding_as_the_hardware(DType::bf16, dnnl::memory::data_type::bf16); }
TEST(Rounding, MatchesRealFp16Products) { expect_rounding_as_the_hardware(DType::fp16, dnnl::memory::data_type::f16); }

// How many of the keys from `first` on had to be made.
int misses_in_pass(BoundedCache& cache, uint64_t first, uint64_t count) {
  int misses = 0;
  for (uint64_t key = first; key < first + count; ++key) {
    cache.get(key, [&] { return BoundedCache::Item{std::make_shared<int>(++misses), 1}; });
    EXPECT_LE(cache.bytes(), 80);
  }
  return misses;
}

TEST(BoundedCache, ThreadsShareWhatOneOfThemMakes) {
  BoundedCache cache(10);
  std::atomic<int> made = 0;
  const auto make = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return BoundedCache::Item{std::make_shared<int>(++made), 1};
  };
  auto other = std::async(std::launch::async, [&] { return cache.get(1, make); });
  const auto own = cache.get(1, make);
  EXPECT_EQ(own, other.get());
  EXPECT_EQ(made, 1);
  EXPECT_THROW(cache.get(2, []() -> BoundedCache::Item { throw InputError("no"); }), InputError);
  EXPECT_NE(cache.get(2, make), nullptr);
}

TEST(BoundedCache, KeepsWhatFitsOfACycleAndMovesOnToANewOne) {
  BoundedCache cache(80);
  EXPECT_EQ(misses_in_pass(cache, 0, 100), 100);
  for (int pass = 0; pass < 3; ++pass) EXPECT_EQ(misses_in_pass(cache, 0, 100), 20);
  for (int pass = 0; pass < 2; ++pass) EXPECT_EQ(misses_in_pass(cache, 1000, 70), 70);
  EXPECT_EQ(misses_in_pass(cache, 1000, 70), 0);
}

}  // namespace
}  // namespace mpconvert

// What passes keep and report, control flow, masks, reduced precision and the probes.
#include "core/error.h"
#include "core/parallel.h"
#include "gradients/differences.h"

namespace mpconvert {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Key;
using testing::Pair;
using testing::Pointwise;

Tensor floats(const std::vector<float>& values) { return Tensor::vector(values); }
bool every_value(const Value& /*value*/) { return true; }

double square_norm(const std::vector<float>& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

TEST(Gradients, VisitsWhatTheSeededRootsDependOnLastFirst) {
  const Model model =
      test_model("float[2] x, float[2] W", "w = Neg(W) a = Mul(x, x) b = Add(a, w) y = Add(b, a) z = Neg(x)");
  const Gradients::Pass pass = Gradients(model, {"y", "z"}, [](const Value& value) {
                                 return value.name != "b";
                               }).forward({{"x", floats({1, -3})}});
  EXPECT_THAT(pass.values(), ElementsAre(Key("a"), Key("w"), Key("x"), Key("y"), Key("z")));
  EXPECT_THAT(to_floats(pass.values().at("a")), ElementsAre(1, 9));
  const auto visits = [&](const Feed& seeds) {
    std::vector<std::pair<std::string, std::vector<float>>> seen;
    pass.backward(seeds, [&](const std::string& name, const Tensor& g) { seen.emplace_back(name, to_floats(g)); });
    return seen;
  };
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(visits({{"y", floats({1, 2})}}), ElementsAre(Pair("y", ElementsAre(1, 2)), Pair("a", ElementsAre(2, 4)),
                                                             Pair("x", ElementsAre(4, -24))));
    EXPECT_THAT(visits({{"z", floats({1, 2})}}),
                ElementsAre(Pair("z", ElementsAre(1, 2)), Pair("x", ElementsAre(-1, -2))));
  }
  EXPECT_THAT(visits({}), ElementsAre());
  EXPECT_THROW(visits({{"y", floats({1})}}), InternalError);
  EXPECT_THROW(Gradients(model, {"absent"}, every_value), InputError);
}

TEST(Gradients, FollowsEachSamplesShapesAndIndicesOnAnyThread) {
  const Model model = test_model("float[n] x, int64[1] s, int64[1] e", "y = Slice(x, s, e)");
  const Gradients gradients = input_gradients(model);
  parallel_tasks(64, [&](size_t sample) {
    const int64_t start = static_cast<int64_t>(sample) % 3, size = 3 + static_cast<int64_t>(sample) % 7;
    const Feed feed = {{"x", normal_tensor({size}, sample)},
                       {"s", Tensor::vector(Shape{start})},
                       {"e", Tensor::vector(Shape{start + 1})}};
    std::vector<float> expected(size);
    expected[start] = 5;
    EXPECT_EQ(to_floats(all_gradients(gradients.forward(feed), {{"y", floats({5})}}).at("x")), expected);
  });
}

Model nested_branches() {
  return test_model("float[2] x, bool outer, bool inner", R"(
    y = If(outer) <
      then_branch = t () => (float[2] chosen) {
        square = Mul(x, x)
        chosen = If(inner) <then_branch = tt () => (float[2] twice) { twice = Add(square, square) },
                            else_branch = te () => (float[2] cube) { cube = Mul(square, x) }>
      },
      else_branch = e () => (float[2] minus) { minus = Neg(x) }>)");
}

Feed branch_feed(bool outer, bool inner) {
  return {{"x", floats({1, 2})}, {"outer", Tensor::scalar(outer)}, {"inner", Tensor::scalar(inner)}};
}

TEST(Gradients, GoesThroughTheBranchesTaken) {
  const Model model = nested_branches();
  const Gradients gradients(model, {"y"}, every_value);
  const Feed seeds = {{"y", floats({1, 1})}};
  const Gradients::Pass cube = gradients.forward(branch_feed(true, false));
  EXPECT_THAT(cube.branches(), ElementsAre(Pair("chosen", false), Pair("y", true)));
  EXPECT_THAT(cube.values(), ElementsAre(Key("chosen"), Key("cube"), Key("square"), Key("x"), Key("y")));
  EXPECT_THAT(to_floats(all_gradients(cube, seeds).at("square")), ElementsAre(1, 2));
  EXPECT_THAT(to_floats(all_gradients(cube, seeds).at("x")), ElementsAre(3, 12));
  EXPECT_THAT(to_floats(all_gradients(gradients.forward(branch_feed(true, true)), seeds).at("x")), ElementsAre(4, 8));
  const Gradients::Pass minus = gradients.forward(branch_feed(false, true));
  EXPECT_THAT(minus.branches(), ElementsAre(Pair("y", false)));
  EXPECT_THAT(to_floats(all_gradients(minus, seeds).at("x")), ElementsAre(-1, -1));
}

TEST(Gradients, InlinesTheBranchesTaken) {
  const Model flat = with_branches_inlined(nested_branches(), {{"y", true}, {"chosen", false}});
  verify(flat, "inlining");
  EXPECT_EQ(operators(flat), "Mul Mul Identity Identity");
  EXPECT_EQ(node_named(flat, "cube").output()->name, "cube");
  EXPECT_THAT(to_floats(Interpreter(flat).run(branch_feed(false, true))[0].tensor), ElementsAre(1, 8));
}

TEST(Gradients, AreExactBesideMasks) {
  for (const float hidden : {-INFINITY, -1e9F}) {
    // The second row is hidden altogether, and is mended as PyTorch exports it.
    const Model model = test_model("float[2,3] x, float[2,3] mask, float t", R"(
      s = Add(x, mask) e = Exp(t) scaled = Mul(s, e) p = Softmax(scaled) bad = IsNaN(p)
      zero = Constant<value_float=0.0>() y = Where(bad, zero, p))");
    Feed feed = normal_inputs(model);
    feed["mask"] = Tensor::from<float>({2, 3}, {0, hidden, 0, -INFINITY, -INFINITY, -INFINITY});
    expect_central_differences(model, feed);
  }
}

TEST(Gradients, AreZeroWhereASlopeIsInfinite) {
  const Model model = test_model("float[2] x", "s = Mul(x, x) r = Sqrt(s) y = Add(r, x)");
  const Feed feed = {{"x", floats({0, 2})}};
  EXPECT_THAT(to_floats(all_gradients(input_gradients(model).forward(feed), {{"y", floats({1, 1})}}).at("x")),
              ElementsAre(1, 2));
}

TEST(Gradients, PassStraightThroughRounding) {
  const auto gradient = [](std::string_view nodes) {
    const Model model = test_model("float[1,4] x", nodes);
    const Gradients::Pass pass =
        input_gradients(model).forward({{"x", Tensor::from<float>({1, 4}, {-1, 0.33F, 1.27F, 99})}});
    return to_floats(all_gradients(pass, {{"y", Tensor::from<float>({1, 4}, {1, 2, 3, 1e-9F})}}).at("x"));
  };
  const auto is_near = [](const std::vector<float>& expected) { return Pointwise(FloatNear(1e-5F), expected); };
  EXPECT_THAT(gradient("h = Cast<to=10>(x) w = Constant<value=float16{16384}>() y = Mul(h, w)"),
              ElementsAre(2, 4, 6, 2e-9F));
  // Unsigned codes saturate below 0, as a Relu does.
  EXPECT_THAT(
      gradient("s = Constant<value_float=0.1>() q = QuantizeLinear(x, s) r = Flatten(q) y = DequantizeLinear(r, s)"),
      is_near({0, 2, 3, 0}));
  EXPECT_THAT(gradient("s = Constant<value=float[1,2]{0.001, 1}>() q = QuantizeLinear<block_size=2>(x, s) "
                       "y = DequantizeLinear<block_size=2>(q, s)"),
              is_near({0, 0, 3, 0}));
  EXPECT_THAT(
      gradient(
          "q, s, o = DynamicQuantizeLinear(x) w = Constant<value=int8[4,4]{2,0,0,0, 0,0,1,0, 0,-1,0,0, 0,0,0,1}>() "
          "p = MatMulInteger(q, w, o) f = Cast<to=1>(p) y = Mul(f, s)"),
      is_near({2, 3, -2, 0}));
}

TEST(Probes, GiveTheTrueGradientsMeanSquare) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"float[1,16,1] x", "y = DFT<axis=1>(x)"},
      {"float[12] x, float[12] T",
       R"(n = Constant<value_int=3>() y = Loop(n, , T) <body = b (int64 i, bool c, float[12] s) =>
          (bool d, float[12] next) { d = Identity(c) m = Add(s, x) next = Sin(m) }>)"},
      {"float[3,4] x", "s = SplitToSequence(x) c = ConcatFromSequence<axis=1>(s) y = Add(c, c)"},
      {"float[1,2,4,4] X, float[2,2,2,2] x", "y = Conv(X, x)"},
      {"float[3,4] x, float[2,4] W", "d = com.microsoft.CDist(x, W) y = Sqrt(d)"},  // runs in ONNX Runtime
      {"float[4,4] x", R"(y = Einsum<equation="ii->i">(x))"},
  };
  for (const auto& [inputs, nodes] : cases) {
    SCOPED_TRACE(nodes);
    constexpr int kSamples = 200;
    const Model model = test_model(inputs, nodes, 17);
    const Gradients gradients = input_gradients(model);
    const Feed feed = normal_inputs(model), seeds = normal_seeds(model, gradients.forward(feed));
    const auto probed = [&](int sample) {
      return to_floats(all_gradients(gradients.forward(feed, sample), seeds).at("x"));
    };
    double mean = 0;
    for (int sample = 0; sample < kSamples; ++sample) mean += square_norm(probed(sample)) / kSamples;
    const double exact = square_norm(central_differences(model, feed, seeds, "x"));
    EXPECT_NEAR(mean / exact, 1, 0.12);
    EXPECT_EQ(probed(0), probed(0));
    EXPECT_NE(probed(0), probed(1));
  }
}

}  // namespace
}  // namespace mpconvert

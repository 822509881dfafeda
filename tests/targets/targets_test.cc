#include "runtime/interpreter.h"
#include "support/small_graphs.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

using enum DType;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string legalized(Target target, std::string_view text, const std::set<std::string>& quantized = {}) {
  Model model = small_graph(text);
  target_profile(target).legalize(model, quantized);
  verify(model, "legalize");
  EXPECT_EQ(find_onnx_fault(model), "");
  return operators(model);
}

// -1 if the target has no such form.
int64_t block_of(Target target, std::string_view text, DType format, int64_t wanted) {
  const Model model = small_graph(text);
  const auto form = target_profile(target).weight_type(find_weights(node_named(model, "y")).at(0), format, wanted);
  return form ? form->block : -1;
}

std::string layer(int depth) {
  return cat("g (float[4,", depth, "] x, float[", depth, ",32] W) => (float[4,32] y) { y = MatMul(x, W) }");
}
constexpr std::string_view kTable = "g (int64[3] ids, float[50,64] T) => (float[3,64] y) { y = Gather(T, ids) }";
constexpr std::string_view kCell =
    "g (float[2,1,32] x, float[1,96,32] W, float[1,96,32] R) => (float[2,1,1,32] y) { y = GRU<hidden_size=32>(x, W, R) "
    "}";

TEST(Targets, AreNamedInTheOrderOfTheEnum) {
  EXPECT_THAT(target_names(), testing::ElementsAre("generic", "ort-cpu", "ort-cpu-vnni", "ort-arm", "tensorrt",
                                                   "openvino", "cuda", "qnn", "webgpu"));
  EXPECT_EQ(target_profile(Target::qnn).name, "qnn");
}

TEST(OnnxRuntime, SeparatesABatchTransposeFromAnFp16MatMul) {
  const auto graph = [](const char* type, const char* order) {
    return cat("g (", type, "[4,4,4] x, ", type, "[4,4] W) => (", type, "[4,4,4] y) { t = Transpose<perm=", order,
               ">(x) y = MatMul(t, W) }");
  };
  for (const Target target : {Target::generic, Target::ort_cpu, Target::cuda, Target::webgpu}) {
    EXPECT_EQ(legalized(target, graph("float16", "[1,0,2]")), "Transpose Sum MatMul");
  }
  EXPECT_EQ(legalized(Target::generic, graph("float16", "[0,2,1]")), "Transpose MatMul");
  EXPECT_EQ(legalized(Target::generic, graph("float", "[1,0,2]")), "Transpose MatMul");
  EXPECT_EQ(legalized(Target::tensorrt, graph("float16", "[1,0,2]")), "Transpose MatMul");
}

TEST(OnnxRuntime, SeparatesAWrittenOutNormalizationFromItsCast) {
  EXPECT_EQ(legalized(Target::generic,
                      "g (float16[2,8] x) => (float[2,8] y) { w = Cast<to=1>(x) m = ReduceMean(w) y = Sub(w, m) }"),
            "Cast Sum ReduceMean Sub");
}

TEST(OnnxRuntime, KeepsFp16CodesInASubgraphUnfused) {
  EXPECT_THAT(legalized(Target::generic, R"(g (float16[2,4] x, bool c, int8[4,4] q, float16 s) => (float16[2,4] y) {
    y = If(c) <then_branch = t () => (float16[2,4] a) { w = DequantizeLinear(q, s) a = MatMul(x, w) },
               else_branch = e () => (float16[2,4] b) { b = Identity(x) }> })"),
              HasSubstr("DequantizeLinear Sum MatMul"));
}

TEST(OnnxRuntime, KeepsAPoolThatHangsOverTheEdgeUnfused) {
  const auto pool = [](int ceil_mode) {
    return cat("g (uint8[1,1,6,6] q, float s) => (float[1,1,?,?] y) { x = DequantizeLinear(q, s) ",
               "y = AveragePool<kernel_shape=[3,3], strides=[2,2], count_include_pad=1, ceil_mode=", ceil_mode,
               ">(x) }");
  };
  EXPECT_EQ(legalized(Target::ort_cpu, pool(1)), "DequantizeLinear Sum AveragePool");
  EXPECT_EQ(legalized(Target::ort_cpu, pool(0)), "DequantizeLinear AveragePool");
}

TEST(OnnxRuntime, AddsAFloatBiasApartFromAQuantizedProduct) {
  const auto graph = [](const char* body) {
    return cat(
        "g (uint8[2,4] p, int8[4,4] q, float16 s, float16[4] B) => (float16[2,4] y) { x = DequantizeLinear(p, s) ",
        "w = DequantizeLinear(q, s) ", body, " }");
  };
  EXPECT_THAT(legalized(Target::generic, graph("y = Gemm(x, w, B)"), {"y"}), testing::EndsWith("Gemm Add"));
  EXPECT_THAT(legalized(Target::generic, graph("m = MatMul(x, w) y = Add(m, B)"), {"m"}),
              testing::EndsWith("MatMul Sum"));
  EXPECT_THAT(legalized(Target::generic, graph("y = Gemm(x, w, B)")), testing::EndsWith("Gemm"));
}

TEST(OnnxRuntime, QuantizesFp16InFp32OnTheCpuAlone) {
  constexpr std::string_view kText = "g (float16[4] x, float16 S) => (uint8[4] y) { y = QuantizeLinear(x, S) }";
  EXPECT_EQ(legalized(Target::ort_cpu, kText), "Cast QuantizeLinear");
  EXPECT_EQ(legalized(Target::cuda, kText), "QuantizeLinear");
  EXPECT_EQ(legalized(Target::tensorrt, kText), "QuantizeLinear");
}

TEST(Cuda, HasFewBf16KernelsAndGenericObeysIt) {
  const Model model =
      small_graph("g (float[1,1,4,4] x) => (float[1,1,1,1] y) { r = Relu(x) y = GlobalAveragePool(r) }");
  for (const Target target : {Target::cuda, Target::generic}) {
    const TargetProfile& profile = target_profile(target);
    EXPECT_THAT(profile.half_obstacle(node_named(model, "y"), bf16), HasSubstr("GlobalAveragePool"));
    EXPECT_THAT(profile.half_obstacle(node_named(model, "y"), fp16), IsEmpty());
    EXPECT_THAT(profile.half_obstacle(node_named(model, "r"), bf16), IsEmpty());
  }
  EXPECT_EQ(legalized(Target::cuda, "g (int8[4] q, bfloat16 S) => (bfloat16[4] y) { y = DequantizeLinear(q, S) }"),
            "DequantizeLinear Cast");
}

TEST(Cuda, TakesBlocksOfFourBitsOnly) {
  EXPECT_EQ(block_of(Target::cuda, layer(128), int4, 32), 32);
  EXPECT_EQ(block_of(Target::cuda, layer(128), int8, 32), 0);
  EXPECT_EQ(block_of(Target::cuda, kTable, int4, 32), -1);
}

TEST(TensorRt, BlocksDivideTheirAxis) {
  EXPECT_EQ(block_of(Target::tensorrt, layer(128), int4, 32), 32);
  EXPECT_EQ(block_of(Target::tensorrt, layer(144), int4, 32), 16);
  EXPECT_EQ(block_of(Target::tensorrt, layer(100), int4, 32), -1);
  EXPECT_EQ(block_of(Target::tensorrt, layer(128), int8, 32), 0);
  EXPECT_EQ(block_of(Target::tensorrt, kCell, int4, 32), -1);
}

TEST(TensorRt, LeavesSmallAndRaggedProductsAlone) {
  const TargetProfile& target = target_profile(Target::tensorrt);
  const Model model = small_graph(
      R"(g (float[1,3,8,8] x, float[32,3,3,3] A, float[32,32,1,1] B, float[6,40] C) => (float[1,32,6,40] y) {
    a = Conv(x, A) b = Conv(a, B) y = MatMul(b, C) })");
  const auto linear = [&](const char* name) { return *find_linear_layer(node_named(model, name)); };
  EXPECT_THAT(target.no_gain(linear("a"), fp8e4m3fn), HasSubstr("16 channels"));
  EXPECT_THAT(target.no_gain(linear("a"), int8), IsEmpty());
  EXPECT_THAT(target.no_gain(linear("b"), fp8e4m3fn), IsEmpty());
  EXPECT_THAT(target.no_gain(linear("y"), fp8e4m3fn), HasSubstr("small"));
  EXPECT_THAT(target.layer_obstacle(linear("b"), fp4e2m1), Not(IsEmpty()));
  const Model plain = small_graph(layer(64)), cell = small_graph(kCell);
  EXPECT_THAT(target.layer_obstacle(*find_linear_layer(node_named(plain, "y")), fp4e2m1), IsEmpty());
  EXPECT_THAT(target.half_obstacle(node_named(cell, "y"), bf16), HasSubstr("GRU"));
}

TEST(TensorRt, KeepsCastsAndCodesFromCells) {
  EXPECT_EQ(block_of(Target::tensorrt, kCell, int8, 0), -1);
  EXPECT_EQ(legalized(Target::tensorrt, R"(g (bfloat16[2,1,4] n, float[1,4,4] W, float[1,4,4] R) => (float[2,1,1,4] y) {
    x = Cast<to=1>(n) y = RNN<hidden_size=4>(x, W, R) })"),
            "Cast Max RNN");
}

TEST(OpenVino, KeepsCellsFloatAndBlocksWhole) {
  EXPECT_EQ(block_of(Target::openvino, kCell, int8, 0), -1);
  EXPECT_EQ(block_of(Target::openvino, layer(80), int4, 32), 16);
  EXPECT_EQ(block_of(Target::openvino, layer(100), int4, 32), -1);
  EXPECT_EQ(block_of(Target::openvino, layer(100), int8, 32), 0);
}

TEST(OpenVino, GuardsEveryPairOfADepthMultiplier) {
  const Model model =
      small_graph("g (float[1,4,5,5] x, float[12,1,3,3] W) => (float[1,12,3,3] y) { y = Conv<group=4>(x, W) }");
  EXPECT_EQ(target_profile(Target::openvino).layer_form(*find_linear_layer(node_named(model, "y")), uint8).pairing,
            Pairing::any);
}

TEST(OpenVino, KeepsNegativeFactorsFromItsQuantizersUnderDynamicShapes) {
  const auto graph = [](const char* batch) {
    return cat("g (float[", batch, ",8,4] x, float[8,1] F, float s) => (uint8[", batch,
               ",8,4] y) { m = Mul(x, F) y = QuantizeLinear(m, s) }");
  };
  EXPECT_EQ(legalized(Target::openvino, graph("N")), "Mul Max QuantizeLinear");
  EXPECT_EQ(legalized(Target::openvino, graph("1")), "Mul QuantizeLinear");
}

TEST(Qnn, GivesEachScaleItsOwnCodes) {
  Model model = small_graph(R"(g (float S, float T) => (float a, float b, float c) <uint8 q = {255}> {
    a = DequantizeLinear(q, S) b = DequantizeLinear(q, T) c = DequantizeLinear(q, S) })");
  target_profile(Target::qnn).legalize(model, {});
  EXPECT_NE(node_named(model, "a").input(0), node_named(model, "b").input(0));
  EXPECT_EQ(node_named(model, "a").input(0), node_named(model, "c").input(0));
}

TEST(Qnn, UnrollsEveryKindOfCellWithoutChangingIt) {
  const Feed feed{{"x", normal_tensor({3, 2, 5}, 1)}, {"h", normal_tensor({2, 2, 4}, 2)}};
  for (const auto& [cell, gates, more] :
       {std::tuple{"LSTM", 4, ""}, {"GRU", 3, ""}, {"GRU", 3, ", linear_before_reset=1"}, {"RNN", 1, ""}}) {
    const Model model = small_graph(cat("g (float[3,2,5] x, float[2,2,4] h, float[2,", 4 * gates, ",5] W, float[2,",
                                        4 * gates, ",4] R, float[2,", 8 * gates,
                                        "] B) => (float[3,2,2,4] y, float[2,2,4] last) { y, last = ", cell,
                                        "<hidden_size=4, direction=\"bidirectional\"", more, ">(x, W, R, B, , h) }"));
    Model unrolled = model.clone();
    target_profile(Target::qnn).prepare(unrolled, [](const Node&) { return true; });
    EXPECT_THAT(operators(unrolled), Not(HasSubstr(cell)));
    const std::vector<Datum> expected = Interpreter(model).run(feed), actual = Interpreter(unrolled).run(feed);
    for (size_t output = 0; output < 2; ++output) {
      ASSERT_EQ(actual[output].tensor.shape(), expected[output].tensor.shape());
      const auto values = [&](const std::vector<Datum>& run) {
        const auto span = run[output].tensor.values<float>();
        return std::vector(span.begin(), span.end());
      };
      EXPECT_THAT(values(actual), testing::Pointwise(testing::FloatNear(1e-5F), values(expected))) << cell << more;
    }
  }
}

TEST(Qnn, RewritesWhatTheNpuLacks) {
  Model model = small_graph(
      R"(g (float[1,2,3] x) => (float[1,2,1] y) <int64[3] s = {1,2,3}> { e = Expand(x, s) p = GlobalMaxPool(e) y = Reciprocal(p) })");
  target_profile(Target::qnn).prepare(model, [](const Node&) { return true; });
  EXPECT_EQ(operators(model), "ReduceMax Div");
}

}  // namespace
}  // namespace mpconvert

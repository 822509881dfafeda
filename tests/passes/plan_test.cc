#include "passes/apply_plan.h"
#include "passes/make_plan.h"
#include "passes/quantize/candidates.h"
#include "support/small_graphs.h"

namespace mpconvert {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;

// A first plan, calibrated on synthetic inputs that are taken for real ones.
struct Planned {
  Planned(std::string_view text, const PassSettings& given) : model(small_graph(text, 23)), settings(given) {
    const DatasetPtr samples = synthetic_dataset(model, {.count = 4});
    const ModelStatistics statistics = collect_statistics(model, *samples);
    plan = make_plan(model, {settings, &statistics, true, samples, {}, notes});
  }

  const NodePlan& operator[](const std::string& node) const { return plan.nodes.at(node); }

  Model written() const {
    Model result = apply_plan(model, plan, settings).model;
    EXPECT_EQ(find_onnx_fault(result), "");
    return result;
  }

  // Each scheme up to the last, as activations/weights/compute. Every one is written.
  std::vector<std::string> climb(const std::string& node) {
    std::vector<std::string> steps;
    const auto name = [](DType dtype) { return dtype == undefined ? "-" : format_name(dtype); };
    do {
      const Scheme& scheme = (*this)[node].scheme;
      steps.push_back(
          cat(name(scheme.activations), '/', name(scheme.weights), scheme.expanded ? "*" : "", '/', scheme.compute));
      written();
    } while (promote(plan.nodes.at(node), node_named(model, node), plan));
    return steps;
  }

  Model model;
  PassSettings settings;
  std::vector<std::string> notes;
  Plan plan;
};

constexpr std::string_view kLayer =
    "g (float[4,64] x, float[32,64] W, float[32] B) => (float[4,32] y) { y = Gemm<transB=1>(x, W, B) }";
constexpr std::string_view kTied = R"(g (int64[4] ids, float[48,64] T) => (float[4,48] y) {
  rows = Gather(T, ids) head = Transpose(T) y = MatMul(rows, head) })";
constexpr std::string_view kChain = R"(g (float[1,4,8,8] x, float[8,4,3,3] A, float[8,8,1,1] B) => (float[1,8,3,3] y) {
  a = Conv(x, A) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r) y = Conv(p, B) })";

TEST(Ladders, LeadFromEachFormatToFp32) {
  EXPECT_THAT(Planned(kLayer, {.dtype = int8}).climb("y"),
              ElementsAre("uint8/int8/fp32", "-/int8*/fp32", "-/fp16/fp32", "-/-/fp32"));
  EXPECT_THAT(Planned(kLayer, {.dtype = fp16, .weights_dtype = int4}).climb("y"),
              ElementsAre("-/int4/fp16", "-/int8/fp16", "-/int8*/fp16", "-/-/fp16", "-/fp16/fp32", "-/-/fp32"));
  EXPECT_THAT(Planned(kLayer, {.dtype = fp4e2m1, .float_dtype = fp16, .target = Target::tensorrt}).climb("y"),
              ElementsAre("nvfp4/nvfp4/fp16", "fp8/fp8/fp16", "-/-/fp16", "-/fp16/fp32", "-/-/fp32"));
  EXPECT_THAT(Planned(kLayer, {.dtype = int8, .target = Target::qnn}).climb("y"),
              ElementsAre("uint8/int8/fp32", "uint16/int8/fp32", "-/-/fp32"));
}

TEST(Overrides, ForceKeepsQuantizedWeightsAndKeepDoesNot) {
  EXPECT_EQ((Planned(kLayer, {.weights_dtype = int4, .overrides = {.force = {"y"}}})["y"].scheme.weights), int4);
  EXPECT_EQ((Planned(kLayer, {.weights_dtype = int4, .overrides = {.keep_fp32 = {"y"}}})["y"].scheme.weights), fp32);
}

TEST(TiedTables, AreStoredOnceAndPricedAsShared) {
  const Planned tied(kTied, {.weights_dtype = int4});
  const Model written = tied.written();
  EXPECT_EQ(std::ranges::count_if(written.graph->constants(),
                                  [](const Value* value) { return value->constant->size() == 48 * 64; }),
            1);
  // The lookup's codes stay, so a float head adds all of its bytes.
  EXPECT_EQ(added_bytes(node_named(tied.model, "y"), tied["y"].scheme, {.compute = fp32}, tied.plan), 4 * 48 * 64);
}

TEST(Placement, FollowsTheTarget) {
  const auto placed = [](Target target) {
    std::string text;
    const Model written = Planned(kChain, {.dtype = int8, .target = target}).written();
    for (const Node* node : written.graph->all_nodes()) {
      if (!node->is("DequantizeLinear")) text += node->is("QuantizeLinear") ? "|" : node->op_type + ' ';
    }
    return text;
  };
  EXPECT_EQ(placed(Target::ort_cpu), "|Conv Relu |MaxPool |Conv |");
  EXPECT_EQ(placed(Target::tensorrt), "|Conv Relu MaxPool |Conv ");
  EXPECT_EQ(placed(Target::qnn), "|Conv |Relu |MaxPool |Conv |");
}

TEST(Placement, ConvertsBetweenActivationTypesWithASecondPair) {
  Planned chain(kChain, {.dtype = int8, .target = Target::qnn});
  promote(chain.plan.nodes.at("y"), node_named(chain.model, "y"), chain.plan);
  const Model written = chain.written();
  const Value* codes = node_named(written, "y").input(0)->producer()->input(0);
  EXPECT_EQ(codes->dtype(), uint16);
  EXPECT_EQ(codes->producer()->input(0)->producer()->input(0)->dtype(), uint8);
}

TEST(Ranges, ASoftmaxReachesOneAndAReluEndsAtZero) {
  const Planned planned(R"(g (float[8,64] x, float[64,64] A, float[64,8] B) => (float[8,8] y) {
    s = Softmax(x) a = MatMul(s, A) r = Relu(a) y = MatMul(r, B) })",
                        {.dtype = int8});
  EXPECT_EQ(planned.plan.ranges.at("s").range.max, 1);
  EXPECT_EQ(planned.plan.ranges.at("a").range.min, 0);
}

TEST(FusionBarriers, SurroundTheNamedNode) {
  Planned chain(kChain, {.dtype = fp32});
  chain.plan.unfused = {"r"};
  EXPECT_EQ(operators(chain.written()), "Conv Sum Relu Sum MaxPool Conv");
}

TEST(HalfRules, EachGivesItsReason) {
  const auto reason = [](const char* body, DType dtype = fp16) {
    return Planned(cat("g (float[2,256] x, int64[2,256] n, float[256,256] W) => (float[?,?] z) <float tiny = {1e-12}, "
                       "float huge = {1e7}> ",
                       "{ h = MatMul(x, W) ", body, " z = Mul(h, y) }"),
                   {.dtype = dtype})["y"]
        .reason;
  };
  EXPECT_THAT(reason("y = Tanh(h)"), HasSubstr("no rule"));
  EXPECT_THAT(reason("y = ReduceSum(h)"), HasSubstr("long sum"));
  EXPECT_THAT(reason("e = Exp(h) y = ReduceSum(e)"), HasSubstr("long sum"));
  EXPECT_THAT(reason("y = Add(h, tiny)"), HasSubstr("epsilon"));
  EXPECT_THAT(reason("y = Cast<to=1>(n)"), HasSubstr("indices"));
  EXPECT_THAT(reason("y = Floor(h)"), HasSubstr("indices"));
  EXPECT_THAT(reason("y = RandomNormalLike(h)"), HasSubstr("generates"));
  EXPECT_THAT(reason("y = Elu(h)", bf16), HasSubstr("no bf16 kernel"));
}

TEST(Reasons, AreNeverEmptyAndGoByTraitsNotNames) {
  for (const DType dtype : {fp16, int8}) {
    Model model = small_graph("g (float[2,4] x) => (float[2,4] y, int64[2] s) { y = Relu(x) s = Shape(x) t = Neg(s) }");
    Node& custom = node_named(model, "y");
    custom.op_type = "MyLinearThing";
    custom.domain = "mine";
    std::vector<std::string> notes;
    const PassSettings settings{.dtype = dtype};
    const Plan plan = make_plan(model, {settings, nullptr, false, nullptr, {}, notes});
    for (const auto& [name, entry] : plan.nodes) {
      EXPECT_THAT(entry.reason, testing::Not(testing::AnyOf("", HasSubstr("already quantized")))) << name;
    }
    EXPECT_FALSE(plan.nodes.contains("t"));
  }
}

}  // namespace
}  // namespace mpconvert

// A target that nothing outside this file knows of.
#include "core/error.h"
#include "core/temporary_folder.h"
#include "options/config_file.h"
#include "pipeline/convert.h"
#include "support/small_graphs.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

// Has only fp16, no fp16 pooling and no Sum, and sums in 16 bits.
struct Small : TargetProfile {
  Small() { name = "small", activations = {DType::fp16}; }

  std::string half_obstacle(const Node& node, DType /*dtype*/) const override {
    return has_trait(node, kMaxPool | kAveragePool) ? "it pools in fp32 only" : "";
  }

  void legalize(Model& model, const std::set<std::string>& /*quantized*/) const override {
    for (Node* node : model.graph->all_nodes()) {
      if (node->is("Sum") && node->inputs().size() == 2) node->op_type = "Add";
    }
  }

  void emulate(RunSettings& run, const std::optional<Release>& /*release*/) const override {
    run.native_accumulation = true;
  }
};

class NewTarget : public testing::Test {
 protected:
  NewTarget() {
    static const Target kSmall = Target::add(std::make_unique<Small>());
    options_.passes = {.dtype = DType::fp16, .target = kSmall};
    save_model(small_graph(R"(g (float[1,8,8,8] x, float[8,8,3,3] V, float[8,8,1,1] W) => (float[1,8,3,3] y) {
      c = Conv(x, V)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)  d = Conv(p, W)  y = Sum(d, p) })"),
               options_.model);
  }

  TemporaryFolder folder_;
  Options options_{.model = folder_.path_of("model.onnx"), .quiet = true};
};

TEST_F(NewTarget, DecidesHowAModelIsConverted) {
  const Report report = convert(options_);
  EXPECT_EQ(report.validation.verdict, Verdict::pass);
  EXPECT_TRUE(report.options.run.native_accumulation);
  EXPECT_EQ(std::ranges::find(report.nodes, "p", &NodeReport::name)->reason, "it pools in fp32 only");
  Model converted = load_model(report.converted.path);
  infer_types(converted);
  EXPECT_EQ(node_named(converted, "c").output()->dtype(), DType::fp16);
  EXPECT_EQ(node_named(converted, "p").output()->dtype(), DType::fp32);
  EXPECT_EQ(node_named(converted, "y").op_type, "Add");
}

TEST_F(NewTarget, IsNamedInRecipes) {
  options_.save_config = folder_.path_of("recipe.json");
  convert(options_);
  Options replayed;
  apply_config_file(replayed, options_.save_config);
  EXPECT_EQ(replayed.passes.target.name(), "small");
}

TEST_F(NewTarget, RefusesWhatItLacksAndANamesake) {
  options_.passes.dtype = DType::int8;
  EXPECT_THAT([&] { convert(options_); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("--target small has no int8 activations")));
  EXPECT_THROW(Target::add(std::make_unique<Small>()), InputError);
}

}  // namespace
}  // namespace mpconvert

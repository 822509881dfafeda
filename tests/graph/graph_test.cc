#include "graph/graph.h"

#include <gtest/gtest.h>

#include <numeric>

#include "core/cast.h"
#include "core/error.h"
#include "core/text.h"
#include "graph/edit.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"

namespace mpconvert {
namespace {

constexpr std::string_view kBranching = R"(
  g (float[batch,4] x, bool flag) => (float[batch,4] y) {
    two = Constant<value_float = 2.0>()
    h = Mul(x, two)
    unused = Neg(h)
    y = If(flag) <then_branch = t () => (float[batch,4] r) { r = Relu(h) },
                  else_branch = e () => (float[batch,4] r) { r = Add(h, x) }>
  })";

Value* value_named(const Model& model, std::string_view name) {
  for (Value* value : model.graph->all_values()) {
    if (value->name == name) return value;
  }
  return nullptr;
}

TEST(Graph, TracksUsesAcrossScopes) {
  const Model model = parse_model(kBranching);
  EXPECT_EQ(value_named(model, "h")->uses().size(), 3);
  EXPECT_EQ(cat(value_named(model, "h")->type), "fp32[batch, 4]");
  EXPECT_EQ(captured_values(*value_named(model, "y")->producer()).size(), 2);
  EXPECT_EQ(remove_dead_nodes(*model.graph), 1);
  EXPECT_EQ(value_named(model, "h")->uses().size(), 2);
}

TEST(Graph, ClonesAreIndependent) {
  const Model model = parse_model(kBranching);
  const Model copy = model.clone();
  replace_value(value_named(copy, "h"), value_named(copy, "x"));
  remove_dead_nodes(*copy.graph);
  verify(copy, "test");
  EXPECT_EQ(copy.graph->nodes().size(), 1);
  EXPECT_EQ(model.graph->nodes().size(), 3);
}

TEST(Graph, VerifierNamesTheStage) {
  const Model model = parse_model(kBranching);
  model.graph->erase(value_named(model, "h")->producer());
  EXPECT_THROW(verify(model, "a pass"), InternalError);
}

TEST(Graph, SiblingScopesGetUniqueNames) {
  Model model = parse_model(kBranching);
  make_names_unique(model);
  EXPECT_NE(value_named(model, "r_1"), nullptr);
  EXPECT_EQ(find_onnx_fault(model), "");
}

TEST(Graph, SortsNodesAndRefusesCycles) {
  EXPECT_TRUE(parse_model("g (float x) => (float y) { y = Neg(h) h = Abs(x) }").graph->first_node()->is("Abs"));
  EXPECT_THROW(parse_model("g (float x) => (float y) { y = Neg(h) h = Add(x, y) }"), InputError);
}

TEST(Graph, LargeWeightsSurviveToolsAndFiles) {
  Model model = parse_model(R"(<ir_version: 4, opset_import: ["" : 9]>
    g (float[600] x) => (float[600] y) { h = Add(x, x) y = Clip<min = 0.0>(h) })");
  std::vector<float> ramp(600);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  model.graph->first_node()->set_input(1, model.graph->add_constant("w", Tensor::vector(ramp)));
  raise_opset(model, 22);
  EXPECT_EQ(find_onnx_fault(model), "");
  for (const ExternalData external : {ExternalData::automatic, ExternalData::one_file, ExternalData::file_per_tensor}) {
    const std::string path = testing::TempDir() + "graph_test.onnx";
    StagedModel staged(model, path, external);
    staged.commit();
    const Model loaded = load_model(path);
    EXPECT_EQ(loaded.opset(), 22);
    EXPECT_EQ(loaded.files.size(), external == ExternalData::automatic ? 1 : 2);
    EXPECT_EQ(hash_model_files(loaded), staged.sha256());
    EXPECT_EQ(to_floats(value_named(loaded, "w")->constant->load()), ramp);
  }
}

}  // namespace
}  // namespace mpconvert

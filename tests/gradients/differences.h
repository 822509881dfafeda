// Small models, and central differences to hold their gradients against.
#pragma once

#include "core/cast.h"
#include "gradients/gradients.h"
#include "support/small_graphs.h"

namespace mpconvert {

// Its outputs are y, and z if there is one. Inputs whose names begin with a capital are weights.
inline Model test_model(std::string_view inputs, std::string_view nodes, int opset = 23) {
  const bool has_z = nodes.find("z =") != nodes.npos || nodes.find("z,") != nodes.npos;
  return small_graph(cat("g (", inputs, ") => (y", has_z ? ", z" : "", ") {", nodes, "}"), opset);
}

inline Feed normal_inputs(const Model& model, uint64_t seed = 100) {
  Feed feed;
  for (const Value* input : model.graph->inputs()) {
    if (is_float(input->dtype())) feed[input->name] = normal_tensor(*input->type.static_shape(), ++seed);
  }
  return feed;
}

inline Gradients input_gradients(const Model& model) {
  std::vector<std::string> roots;
  for (const Value* output : model.graph->outputs()) roots.push_back(output->name);
  return {model, roots, [](const Value& value) { return value.is_input(); }};
}

inline Feed normal_seeds(const Model& model, const Gradients::Pass& pass, uint64_t seed = 200) {
  Feed seeds;
  for (const Value* output : model.graph->outputs())
    seeds[output->name] = normal_tensor(pass.values().at(output->name).shape(), ++seed);
  return seeds;
}

inline Feed all_gradients(const Gradients::Pass& pass, const Feed& seeds) {
  Feed gradients;
  pass.backward(seeds, [&](const std::string& name, const Tensor& gradient) {
    EXPECT_TRUE(gradients.emplace(name, gradient).second) << name << " is visited twice";
  });
  return gradients;
}

// Of the outputs' product with the seeds, by each element of one input.
inline std::vector<float> central_differences(const Model& model, Feed feed, const Feed& seeds,
                                              const std::string& input) {
  constexpr float kStep = 1.F / 512;
  const Interpreter interpreter(model);
  const Tensor x = feed.at(input);
  const auto projection = [&](int64_t at, float step) {
    (feed[input] = x.clone()).mutable_data<float>()[at] += step;
    const std::vector<Datum> outputs = interpreter.run(feed);
    double sum = 0;
    for (size_t index = 0; index < outputs.size(); ++index) {
      const float* seed = seeds.at(model.graph->outputs()[index]->name).data<float>();
      for (const double element : to_floats(outputs[index].tensor)) sum += element * *seed++;
    }
    return sum;
  };
  std::vector<float> slopes;
  for (int64_t at = 0; at < x.size(); ++at)
    slopes.push_back(static_cast<float>((projection(at, kStep) - projection(at, -kStep)) / (2 * kStep)));
  return slopes;
}

inline void expect_central_differences(const Model& model, Feed feed = {}) {
  feed.merge(normal_inputs(model));
  const Gradients::Pass pass = input_gradients(model).forward(feed);
  const Feed seeds = normal_seeds(model, pass), gradients = all_gradients(pass, seeds);
  for (const auto& [name, x] : feed) {
    if (x.dtype() != DType::fp32 || x.size() == 0) continue;
    ASSERT_TRUE(gradients.contains(name)) << name;
    ASSERT_EQ(gradients.at(name).shape(), x.shape()) << name;
    const std::vector<float> expected = central_differences(model, feed, seeds, name);
    float largest = 1;
    for (const float slope : expected) largest = std::max(largest, std::abs(slope));
    EXPECT_THAT(to_floats(gradients.at(name)), testing::Pointwise(testing::FloatNear(2e-3F * largest), expected))
        << name;
  }
}

}  // namespace mpconvert

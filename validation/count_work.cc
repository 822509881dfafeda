#include "validation/count_work.h"

#include "validation/compare.h"

namespace mpconvert {

WorkTable count_work(const Model& model, const Dataset& samples, const RunSettings& settings) {
  struct : Observer {
    WorkTable work;
    void on_work(const Node& node, int64_t multiply_adds) override { work[node.name] += multiply_adds; }
  } counter;
  const Interpreter interpreter(model, settings);
  for (size_t sample = 0; sample < samples.size(); ++sample)
    interpreter.run(feed_for(model, samples.load(sample)), &counter, sample);
  for (auto& [node, work] : counter.work) work /= static_cast<int64_t>(samples.size());
  return std::move(counter.work);
}

}  // namespace mpconvert

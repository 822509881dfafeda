// Gives the verdict on a plan: the worse of the interpreter's and the real runtime's. Where the runtime disagrees with
// ONNX's definition, it finds the nodes at fault, and works around them in this plan and all later ones.
#pragma once

#include "search/search.h"

namespace mpconvert {

class RuntimeCheck {
 public:
  // `reference` has the verdict's samples. All arguments must outlive this.
  RuntimeCheck(const SearchInput& input, const Reference& reference);

  // The verdict on final_form(plan). `interpreted` is the interpreter's on `plan` itself, if that is known.
  Validation judge(const Plan& plan, std::optional<Validation> interpreted = {});
  // Later verdicts rest on these samples alone. At first they rest on all.
  void judge_on(std::vector<size_t> samples);
  // The plan is about to change on account of the present samples.
  void note_steering() { steering_.insert(samples_.begin(), samples_.end()); }
  // Turns the result's plan into its final form, which the runtime has then judged last.
  void conclude(SearchResult& result);

 private:
  Plan final_form(Plan plan) const;
  Validation in_runtime(const Plan& plan, const std::vector<size_t>& samples, const Validation& interpreted);
  bool work_around(const Plan& plan, const Validation& interpreted, const Validation& there);

  const SearchInput& input_;
  const Reference& reference_;
  std::vector<size_t> samples_, runtime_samples_;
  std::set<size_t> steering_;  // those that a plan has changed for
  std::set<std::string> unfused_;
  std::map<std::string, NodePlan> promoted_;
  std::optional<Plan> last_plan_;  // that the runtime ran, on all its samples
  Validation last_verdict_;
  int64_t trials_ = 0;
  bool may_work_around_;
};

}  // namespace mpconvert

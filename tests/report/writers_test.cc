#include "report/writers.h"

#include <gmock/gmock.h>

#include "report/wording.h"

namespace mpconvert {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Report passed() {
  Report report{
      .options = {.model = "m.onnx", .output = "o.onnx"}, .evidence = Evidence::held_out_samples, .proof = {}};
  report.validation = {
      .verdict = Verdict::pass, .outputs = {{"y", {30}}}, .checks = {{"y", "min_sqnr_db", 20, 30, {}, true}}};
  return report;
}

TEST(Writers, ShowTheProofAndItsReasons) {
  Report report = passed();
  EXPECT_THAT(summary_report(report), HasSubstr("proof    strong"));
  EXPECT_THAT(html_report(report), HasSubstr(R"(id="verdict" class="pass")"));
  report.proof.reasons = {"too few samples"};
  for (const auto write : {summary_report, json_report, html_report, junit_report}) {
    EXPECT_THAT(write(report), AllOf(HasSubstr("weak"), HasSubstr("too few samples")));
  }
  EXPECT_THAT(html_report(report), HasSubstr(R"(id="verdict" class="doubt")"));
}

TEST(Writers, ShowWhatTheRuntimeMeasured) {
  Report report = passed();
  EXPECT_THAT(json_report(report), HasSubstr(R"("runtime": null)"));
  report.runtime = {
      {"ONNX Runtime", "lib.so", "1.26.0", "CPU", "x86_64", "EPYC", 2}, report.validation, Speed{0.004, 0.002, 2}};
  EXPECT_THAT(summary_report(report), HasSubstr("2.00x (4 ms -> 2 ms on 2 threads)"));
  EXPECT_THAT(json_report(report), HasSubstr(R"("speedup": 2.0)"));
}

TEST(Writers, ShowTheFrontierAgainstTheObjective) {
  Report report = passed();
  EXPECT_THAT(json_report(report), HasSubstr(R"("frontier": [])"));
  EXPECT_THAT(html_report(report), Not(HasSubstr("trade-offs")));
  report.search.frontier = {{14, 1, 250'000, 2.5, "--min-sqnr 14"},
                            {24, 0.75, 400'000, 1.5, "<b>", true},
                            {200, 0, 1'000'000, 1, "--min-sqnr 200"}};
  EXPECT_THAT(json_report(report), AllOf(HasSubstr(R"("bytes": 400000)"), HasSubstr(R"("speedup": 1.5)"),
                                         HasSubstr(R"("flags": "--min-sqnr 14")"), HasSubstr(R"("chosen": true)")));
  // The figures span 90 to 965 across, and 10 to 40 dB span 250 to 14 down.
  for (const auto& [objective, across] :
       {std::pair(Objective::share, "746.2"), {Objective::size, "265.0"}, {Objective::speed, "381.7"}}) {
    report.options.objective = objective;
    EXPECT_THAT(html_report(report),
                AllOf(HasSubstr(std::string(R"(class="chosen" cx=")") + across + R"(" cy="139.9")"),
                      HasSubstr("<td>&#60;b&#62;</td>")));
  }
}

TEST(Summary, PutsTheMainOutputBeforeNoisierCaches) {
  Report report = passed();
  report.validation.outputs.insert(report.validation.outputs.begin(), 60,
                                   {.name = "cache", .error = {25}, .is_state = true});
  const std::string summary = summary_report(report);
  EXPECT_LT(summary.find("y: 30.0 dB"), summary.find("cache: "));
  EXPECT_THAT(summary, HasSubstr("and 58 more, none below 25.0 dB"));
}

TEST(Writers, KeepNamesAsText) {
  Report report = passed();
  report.validation.outputs[0].name = report.validation.checks[0].output = "<b>\x1b[2J";
  EXPECT_THAT(summary_report(report), Not(HasSubstr("\x1b")));
  for (const auto write : {html_report, junit_report}) EXPECT_THAT(write(report), Not(HasSubstr("<b>\\")));
}

TEST(JUnit, FailsExactlyWhenTheExitCodeIsOne) {
  Report report = passed();
  EXPECT_THAT(junit_report(report), HasSubstr(R"(failures="0")"));
  report.validation.fail("the proof is weak");
  EXPECT_EQ(report.exit_code(), 1);
  EXPECT_THAT(junit_report(report), HasSubstr(R"(failures="1")"));
}

TEST(Wording, NeverRoundsAPartToNoneOrAll) {
  EXPECT_EQ(percent(0.99999), "99.9%");
  EXPECT_EQ(percent(1e-9), "0.1%");
  EXPECT_EQ(percent(1), "100%");
}

}  // namespace
}  // namespace mpconvert

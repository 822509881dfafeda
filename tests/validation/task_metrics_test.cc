#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>

#include "validation/metrics/spectrum.h"
#include "validation/metrics/tokens.h"

namespace mpconvert {
namespace {

TEST(EditRate, CountsWords) {
  const Tally tally = count_edits(split_words(" the cat\tsat down\n"), split_words("a cat down now"));
  EXPECT_EQ(tally.total, 3);
  EXPECT_EQ(tally.count, 4);
}

TEST(EditRate, IsADistance) {
  EXPECT_TRUE(rc::check([] {
    const auto text = rc::gen::container<std::vector<std::string>>(rc::gen::element<std::string>("a", "b", "c"));
    const std::vector<std::string> x = *text, y = *text, z = *text;
    RC_ASSERT((count_edits(x, y).total == 0) == (x == y));
    RC_ASSERT(count_edits(x, y).total == count_edits(y, x).total);
    RC_ASSERT(count_edits(x, z).total <= count_edits(x, y).total + count_edits(y, z).total);
  }));
}

TEST(Perplexity, ScoresTheNextTokenAndSkipsPadding) {
  const Feed inputs{{"input_ids", Tensor::from<int64_t>({1, 3}, {0, 1, 0})},
                    {"attention_mask", Tensor::from<int64_t>({1, 3}, {1, 1, 0})}};
  const Tensor expected = Tensor::from<float>({1, 3, 2}, {0, 0, 0, 0, 0, 0});
  const Tensor actual = Tensor::from<float>({1, 3, 2}, {std::log(3.0F), 0, -9, 9, 9, -9});
  const Tally tally = tally_likelihood_loss({{}, expected, actual, inputs});
  EXPECT_EQ(tally.count, 1);
  EXPECT_NEAR(tally.total, std::log(2), 1e-5);
}

TEST(SpectralDistance, AnEmptyWaveformIsFarFromSound) {
  std::vector<float> tone(4000);
  for (size_t i = 0; i < tone.size(); ++i) tone[i] = std::sin(0.1F * static_cast<float>(i));
  const Tensor sound = Tensor::vector(tone);
  EXPECT_EQ(tally_spectral_distance({{}, sound, sound, {}}).total, 0);
  const Tally tally = tally_spectral_distance({{}, sound, Tensor(DType::fp32, {0}), {}});
  EXPECT_GT(tally.total / tally.count, 10);
}

}  // namespace
}  // namespace mpconvert

#include "core/cast.h"
#include "passes/quantize/gptq.h"
#include "passes/quantize/grid.h"
#include "passes/quantize/weight_codes.h"
#include "support/small_graphs.h"

namespace mpconvert {
namespace {

using enum DType;

constexpr int64_t kDepth = 96, kChannels = 40;

struct Layer {
  Model model = small_graph("g (float[1,96] x, float[96,40] W) => (float[1,40] y) { y = MatMul(x, W) }");
  WeightOperand weight = find_weights(node_named(model, "y")).at(0);
  std::vector<float> exact = to_floats(weight.constant->constant->load());

  // W − dequantize(Q), as [depth, channels].
  std::vector<float> errors(const QuantizedWeight& quantized) const {
    const std::vector<float> codes = to_floats(quantized.codes.load()), scales = to_floats(quantized.scales.load());
    const std::vector<float> zeros =
        quantized.zero_points ? to_floats(quantized.zero_points->load()) : std::vector<float>(scales.size());
    const int64_t block = quantized.rules.type.has_blocks() ? quantized.rules.type.block : kDepth;
    std::vector<float> result = exact;
    for (int64_t at = 0; at < kDepth * kChannels; ++at) {
      const int64_t grid = at / kChannels / block * kChannels + at % kChannels;
      result[at] -= (codes[at] - zeros[grid]) * scales[grid];
    }
    return result;
  }
};

// Near a space of six dimensions, as a network's inputs are.
std::vector<float> correlated_row(uint64_t seed) {
  static const std::vector<float> basis = to_floats(normal_tensor({6, kDepth}, 7));
  std::vector<float> row = to_floats(normal_tensor({kDepth}, seed, 0.2F));
  const std::vector<float> mixture = to_floats(normal_tensor({6}, seed + 1'000'000));
  for (size_t at = 0; at < basis.size(); ++at) row[at % kDepth] += mixture[at / kDepth] * basis[at];
  return row;
}

double output_error(const std::vector<float>& errors) {
  double sum = 0;
  for (uint64_t seed = 5000; seed < 5050; ++seed) {
    const std::vector<float> row = correlated_row(seed);
    std::vector<double> outputs(kChannels);
    for (size_t at = 0; at < errors.size(); ++at) outputs[at % kChannels] += row[at / kChannels] * errors[at];
    for (const double output : outputs) sum += output * output;
  }
  return sum;
}

std::vector<Hessian> hessian(int64_t widest_segment) {
  std::vector groups{Hessian(kDepth, widest_segment)};
  for (uint64_t seed = 0; seed < 1000; ++seed) groups[0].add(correlated_row(seed).data());
  groups[0].factorize(0);
  return groups;
}

TEST(NumberFormats, RoundAsTheirCodecsDo) {
  Random random(1);
  for (const NumberFormat& format : number_formats()) {
    std::vector<float> values, rounded;
    for (int draw = 0; draw < 2000; ++draw) {
      // Few bits, so that many are ties.
      const float value =
          std::ldexp(static_cast<float>(random.below(1 << 13)) - (1 << 12), static_cast<int>(random.below(24)) - 22);
      values.push_back(std::clamp(value, format.lowest, format.highest));
      rounded.push_back(format.round(value));
      if (is_integer(format.element)) values.back() = std::nearbyint(values.back());
    }
    EXPECT_EQ(rounded, to_floats(cast(Tensor::vector(values), format.element))) << format.name;
  }
}

TEST(NumberFormats, TheNarrowestTypeSetsTheBudget) {
  EXPECT_EQ((Scheme{undefined, int4, fp16}).narrowest(), int4);
  EXPECT_EQ((Scheme{uint16, int8, fp32}).narrowest(), int8);
  EXPECT_EQ((Scheme{undefined, fp32, bf16}).narrowest(), bf16);
  EXPECT_EQ((Scheme{uint8, int8, fp16}).format(), int8);
}

TEST(QuantTypes, CountTheirScalesAndZeroPoints) {
  const auto bits_per_weight = [](const QuantType& type) { return 8 * type.bytes(4, 1024) / 4096; };
  EXPECT_EQ(bits_per_weight({int4, 32, true, fp16}), 4.625);
  EXPECT_EQ(bits_per_weight({fp4e2m1, 16}), 4.5);
  EXPECT_EQ(bits_per_weight({int8}), 8 + 32. / 1024);
  EXPECT_EQ(bits_per_weight({int8, QuantType::kPerTensor}), 8 + 32. / 4096);
  EXPECT_EQ(bits_per_weight(QuantType::packed(5, 64)), 5.125 + 16. / 1024);
  EXPECT_EQ(QuantType::packed(3, 32).codes().lowest, -4);
}

TEST(Grids, CoverTheirRange) {
  EXPECT_FLOAT_EQ(static_grid({-1, 896}, fp8e4m3fn).scale, 2);
  EXPECT_FLOAT_EQ(static_grid({-2688, 1}, fp4e2m1).scale, 1);
  EXPECT_EQ(static_grid({-1, 3}, uint16).zero_point, 16384);
  EXPECT_GE(static_grid({0, 1e-9F}, int8, fp16).scale, 0x1p-24F);
}

TEST(Gptq, BeatsNearestRoundingOnUnseenInputsInEveryFormat) {
  const Layer layer;
  for (const CodeRules& rules :
       {CodeRules{{int8}}, CodeRules{{fp8e4m3fn}}, CodeRules{{int4, 32, true}}, CodeRules{{fp4e2m1, 16}}}) {
    QuantizedWeight codes = *QuantizedWeight::nearest(layer.weight, rules);
    const double nearest = output_error(layer.errors(codes));
    codes.fit(layer.weight, hessian(4096));
    const double whole = output_error(layer.errors(codes));
    codes.fit(layer.weight, hessian(48));
    EXPECT_LT(whole, nearest / 10) << format_name(rules.type.storage);
    EXPECT_THAT(output_error(layer.errors(codes)), testing::AllOf(testing::Gt(whole), testing::Lt(nearest / 4)));
  }
}

TEST(Gptq, KeepsPairsFromSaturatingInAnyOrder) {
  const Layer layer;
  for (const Pairing pairing : {Pairing::flat, Pairing::any}) {
    QuantizedWeight quantized = *QuantizedWeight::nearest(layer.weight, {.type = {int8}, .pairing = pairing});
    quantized.fit(layer.weight, hessian(4096));
    const std::vector<float> codes = to_floats(quantized.codes.load());
    for (int64_t row = 0; row + 1 < kDepth; row += pairing == Pairing::any ? 1 : 2) {
      for (int64_t at = row * kChannels; at < (row + 1) * kChannels; ++at) {
        ASSERT_LE(std::abs(codes[at] + codes[at + kChannels]), kLargestPairSum);
      }
    }
    EXPECT_GT(quantized.saturation_loss_db, 0);
  }
}

TEST(Scales, AreExactInTheirTypeBeforeCodesAreChosen) {
  const Layer layer;
  for (const DType dtype : {fp16, bf16}) {
    for (const int64_t block : {0, 32}) {
      const CodeRules rules{.type = {.block = block, .scale_dtype = dtype}, .range_scale = 0x1p-8F};
      const QuantizedWeight codes = *QuantizedWeight::nearest(layer.weight, rules);
      EXPECT_EQ(to_floats(codes.scales.converted(dtype, 0x1p-8F).load()),
                to_floats(codes.scales.converted(fp32, 0x1p-8F).load()));
    }
  }
}

TEST(BiasCorrection, IsTheMeanErrorOfTheOutput) {
  const Layer layer;
  std::vector groups{Hessian(kDepth, 0)};
  groups[0].add(std::vector<float>(kDepth, 2).data());
  groups[0].factorize(0);
  const QuantizedWeight codes = *QuantizedWeight::nearest(layer.weight, {{int8}});
  std::vector<float> expected(kChannels);
  const std::vector<float> errors = layer.errors(codes);
  for (size_t at = 0; at < errors.size(); ++at) expected[at % kChannels] += 2 * errors[at];
  EXPECT_THAT(codes.bias_shift(layer.weight, groups), testing::Pointwise(testing::FloatNear(1e-5F), expected));
  const QuantizedWeight transposed = *QuantizedWeight::nearest(layer.weight, {.type = {int8}, .transposed = true});
  EXPECT_THAT(transposed.bias_shift(layer.weight, groups), testing::Pointwise(testing::FloatNear(1e-5F), expected));
}

}  // namespace
}  // namespace mpconvert

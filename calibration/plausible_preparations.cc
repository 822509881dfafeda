#include "calibration/plausible_preparations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibration/statistics.h"
#include "core/cast.h"
#include "core/log.h"
#include "data/input_trace.h"
#include "data/signature.h"
#include "data/stored_array.h"
#include "graph/declared_shapes.h"
#include "graph/traits.h"
#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

constexpr size_t kProbedPictures = 6, kLabelledPictures = 48;
// Training leaves a first layer's result with a deviation near 0.5, and near its bias. On eight unlike classifiers,
// detectors and encoders, the true preparation was within 4 times that, and one of the other units 20 times off or
// more.
constexpr double kUsualFirstDeviation = 0.5, kUsualLastDeviation = 1, kClearlyCloser = 4;
// A divergence of 4 from a BatchNormalization's statistics is a mean three deviations off, or a deviation 4 times off.
constexpr double kMisfit = 4, kClearlyWorseFit = 30;
// Logits deviate by 1 to 3. Scaling them up makes any model seem sure.
constexpr double kLargestLogitDeviation = 10, kClearlySurer = 10;

// The nodes that show how the model expects its pixels.
struct Witnesses {
  Reading arithmetic{};  // on the way to the first layer
  const Node* first_layer = nullptr;
  const Node* normalization = nullptr;  // a BatchNormalization of the pixels or of the first layer
  const Node* last_layer = nullptr;
};

Witnesses find_witnesses(const Model& model, const RawPictures& pictures) {
  const Value* pixels = *std::ranges::find(model.graph->inputs(), pictures.inputs[0].name, &Value::name);
  Witnesses found;
  std::set<const Value*> seeing{pixels};
  for (const Node* node : model.graph->nodes()) {
    if (std::ranges::none_of(node->inputs(), [&](const Value* input) { return seeing.contains(input); })) continue;
    for (const Value* output : has_trait(*node, kReadsShape) ? std::vector<Value*>{} : node->outputs()) {
      if (output) seeing.insert(output);
    }
    const bool is_first = !found.first_layer || found.first_layer->output() == node->input(0);
    if (is_first && !found.normalization && node->is("BatchNormalization") && node->constant_input(3) &&
        node->constant_input(4))
      found.normalization = node;
    if (!has_trait(*node, kConvolution | kMatMulOrGemm)) continue;
    if (!found.first_layer) found.first_layer = node;
    found.last_layer = node;
  }
  for (const Reading& reading : trace_input(*pixels)) {
    if (reading.node == found.first_layer) found.arithmetic = reading;
  }
  return found;
}

// How the model responds to one preparation.
struct Response : Observer {
  const Preparation* preparation = nullptr;
  std::map<const Value*, TensorStatistics> seen;
  bool is_finite = true;
  double confidence = 0;       // the mean probability of the top class, above chance
  double right = 0, rows = 0;  // of those that have labels

  void on_value(const Value& value, const Tensor& tensor) override {
    const bool is_row = value.producer() && has_trait(*value.producer(), kMatMulOrGemm);
    if (tensor.dtype() == DType::fp32 && tensor.rank() > 1) seen[&value].add(tensor, is_row ? -1 : 1);
  }

  // Of each channel around its own mean. NaN if the node did not run.
  double deviation(const Node* node) const {
    const auto found = node ? seen.find(node->output()) : seen.end();
    if (found == seen.end()) return NAN;
    const std::vector<double> means = found->second.channel_means();
    const double offset =
        std::inner_product(means.begin(), means.end(), means.begin(), 0.0) / static_cast<double>(means.size());
    return std::sqrt(std::max(found->second.mean_square() - offset, 0.0));
  }
};

// The median over the channels of the symmetric KL divergence between two Gaussians.
double misfit(const Response& response, const Node& normalization) {
  const auto found = response.seen.find(normalization.input(0));
  if (found == response.seen.end()) return 0;
  const std::vector<double> means = found->second.channel_means(), squares = found->second.channel_mean_squares();
  const std::vector<float> trained_means = to_floats(normalization.constant_input(3)->load()),
                           trained_variances = to_floats(normalization.constant_input(4)->load());
  if (means.empty() || means.size() != trained_means.size()) return 0;
  const double epsilon = std::max(normalization.real("epsilon", 1e-5F), 1e-12F);
  std::vector<double> divergences;
  for (size_t channel = 0; channel < means.size(); ++channel) {
    const double own = std::max(squares[channel] - means[channel] * means[channel], 0.0) + epsilon;
    const double trained = trained_variances[channel] + epsilon,
                 shift = std::pow(means[channel] - trained_means[channel], 2);
    divergences.push_back(((own + shift) / trained + (trained + shift) / own - 2) / 4);
  }
  std::ranges::sort(divergences);
  return divergences[divergences.size() / 2];
}

// A graph that shifts or scales its pixels takes those that this turns into a usual preparation.
void follow_own_arithmetic(const Reading& first_layer, Preparations& plausible) {
  constexpr double kTolerance = 0.07;  // of the range: 127 for 128, or one channel's mean for the average
  if (first_layer.gain == 1 && first_layer.offset == 0) return;
  Preparations fitting = plausible;
  std::erase_if(fitting, [&](const Preparation* given) {
    return std::ranges::none_of(plausible, [&](const Preparation* usual) {
      const auto ends_alike = [&](double pixel) {
        return std::abs(first_layer.gain * given->level(pixel) + first_layer.offset - usual->level(pixel)) <
               kTolerance * (usual->level(255) - usual->level(0));
      };
      return usual != given && ends_alike(0) && ends_alike(255);
    });
  });
  if (!fitting.empty()) plausible = fitting;
}

class Inference {
 public:
  Inference(const Model& model, DatasetPtr samples, RawPictures pictures, const RunSettings& settings)
      : model_(model),
        samples_(std::move(samples)),
        pictures_(std::move(pictures)),
        witnesses_(find_witnesses(model, pictures_)),
        interpreter_(model, settings, [this](const Value& value) { return is_watched(value); }) {}

  Preparations run(Preparations plausible) {
    follow_own_arithmetic(witnesses_.arithmetic, plausible);
    if (plausible.size() == 1) return plausible;
    for (const Preparation* preparation : plausible) responses_.push_back(respond(*preparation, kProbedPictures));
    rule_out([](const Response& response) { return !response.is_finite; });
    if (witnesses_.normalization) {
      follow_statistics(*witnesses_.normalization);
    } else if (const std::optional<bool> in_pixel_units = find_units()) {
      rule_out([&](const Response& response) { return response.preparation->keeps_pixel_units() != *in_pixel_units; });
    }
    if (responses_.size() > 1 && responses_[0].rows > 0) follow_labels();
    plausible.clear();
    for (const Response& response : responses_) plausible.push_back(response.preparation);
    return plausible;
  }

 private:
  bool is_watched(const Value& value) const {
    return (witnesses_.first_layer && &value == witnesses_.first_layer->output()) ||
           (witnesses_.normalization && &value == witnesses_.normalization->input(0)) ||
           (witnesses_.last_layer && &value == witnesses_.last_layer->output());
  }

  void score_classes(const Tensor& scores, const std::vector<int64_t>& labels, Response& response) const {
    if (!first_output_.holds_scores() || first_output_.is_sigmoid || scores.rank() < 2 || scores.dim(1) < 2 ||
        scores.size() != scores.dim(0) * scores.dim(1))
      return;
    const int64_t classes = scores.dim(1);
    for (int64_t row = 0; row < scores.dim(0); ++row) {
      std::vector<float> odds = to_floats(scores.part(row * classes, {classes}));
      if (first_output_.kind == OutputMeaning::Kind::logits) softmax_row(odds.data(), odds.data(), classes, false);
      const auto top = std::ranges::max_element(odds);
      response.confidence += *top - 1 / static_cast<double>(classes);
      if (std::ssize(labels) != scores.dim(0)) continue;
      ++response.rows;
      response.right += labels[row] == top - odds.begin();
    }
  }

  Response respond(const Preparation& preparation, size_t count) const {
    Response response;
    response.preparation = &preparation;
    const DatasetPtr probed =
        prepared_in_turn(subset(samples_, choose_indices(samples_->size(), count, 0)), pictures_, {&preparation}, 1);
    for (size_t index = 0; index < probed->size(); ++index) {
      const Feed feed = probed->load(index);
      const Tensor first = in_file(cat("sample ", quote(probed->name(index))),
                                   [&] { return interpreter_.run(feed, &response, index).at(0).tensor; });
      if (!is_float(first.dtype())) continue;
      const std::vector<float> values = to_floats(first);
      response.is_finite &= std::ranges::none_of(values, [](float value) { return std::isnan(value); });
      score_classes(first, probed->labels(index), response);
    }
    return response;
  }

  // A test that all of them fail says nothing.
  void rule_out(FunctionRef<bool(const Response&)> is_far_off) {
    if (!std::ranges::all_of(responses_, is_far_off)) std::erase_if(responses_, is_far_off);
  }

  void follow_statistics(const Node& normalization) {
    double best = INFINITY;
    for (const Response& response : responses_) best = std::min(best, misfit(response, normalization));
    rule_out([&](const Response& response) {
      return misfit(response, normalization) > std::max(kMisfit, kClearlyWorseFit * best);
    });
  }

  // Whether the best preparation in pixel units, or the best of the others, has the lower `cost` by this factor.
  std::optional<bool> prefers_pixel_units(FunctionRef<double(const Response&)> cost, double factor) const {
    double best[2] = {INFINITY, INFINITY};
    for (const Response& response : responses_) {
      double& least = best[response.preparation->keeps_pixel_units()];
      least = std::fmin(least, cost(response));
    }
    const bool is_clear = std::max(best[0], best[1]) > factor * std::min(best[0], best[1]);
    return is_clear ? std::optional(best[1] < best[0]) : std::nullopt;
  }

  // Such a first layer or such a model works alike in any units.
  bool is_free_of_units() const {
    const Node* next = witnesses_.first_layer->output()->sole_reader();
    const auto shape = declared_type(*model_.graph->outputs()[0]).shape;
    const auto has_colours = [](const Dim& dim) { return dim.size == 1 || dim.size == 3; };
    const bool gives_picture = first_output_.kind != OutputMeaning::Kind::probabilities && shape &&
                               shape->size() == 4 && has_colours((*shape)[pictures_.inputs[0].channels_last ? 3 : 1]);
    return gives_picture || (next && next->is("InstanceNormalization"));
  }

  std::optional<bool> find_units() const {
    const auto times_off = [](double value, double usual) { return std::max(value / usual, usual / value); };
    const auto doubt = [&](const Response& response) -> double {
      const auto logits =
          witnesses_.last_layer ? response.seen.find(witnesses_.last_layer->output()) : response.seen.end();
      const bool is_overblown =
          logits == response.seen.end() ||
          logits->second.mean_square() - std::pow(logits->second.mean(), 2) > std::pow(kLargestLogitDeviation, 2);
      return is_overblown ? NAN : 1 / response.confidence;
    };
    // A network that was trained on pixel units without normalization shows it only by its answers.
    const auto is_sure = [&](const Response& response) {
      return response.confidence > 0 && !std::isnan(doubt(response));
    };
    if (std::ranges::all_of(responses_, is_sure)) {
      if (const std::optional<bool> surer = prefers_pixel_units(doubt, kClearlySurer)) return surer;
    }
    if (!witnesses_.first_layer || is_free_of_units()) return std::nullopt;

    const Node* layer = witnesses_.first_layer;
    const std::vector<double> bias = small_constant(layer->input(2));
    const double bias_size = std::sqrt(std::inner_product(bias.begin(), bias.end(), bias.begin(), 0.0) /
                                       static_cast<double>(std::max<size_t>(bias.size(), 1)));
    const std::optional<bool> by_first = prefers_pixel_units(
        [&](const Response& response) {
          const double deviation = response.deviation(layer), by_size = times_off(deviation, kUsualFirstDeviation);
          return bias_size > 0 ? std::sqrt(by_size * times_off(deviation, bias_size)) : by_size;
        },
        kClearlyCloser);
    // A classifier has had its say, and its last layer hardly varies among pictures that are alike.
    if (responses_[0].confidence > 0) return by_first;
    const std::optional<bool> by_last = prefers_pixel_units(
        [&](const Response& response) {
          return times_off(response.deviation(witnesses_.last_layer), kUsualLastDeviation);
        },
        kClearlyCloser);
    return by_last && by_last != by_first ? std::nullopt : by_first;
  }

  // Rules out those that get under half as many right as the best, by more than three deviations of such counts.
  void follow_labels() {
    double best = 0;
    for (Response& response : responses_) {
      response = respond(*response.preparation, kLabelledPictures);
      best = std::max(best, response.right);
    }
    rule_out([&](const Response& response) {
      return 2 * response.right < best && best - response.right > 3 * std::sqrt(best + response.right);
    });
  }

  const Model& model_;
  DatasetPtr samples_;
  RawPictures pictures_;
  Witnesses witnesses_;
  Interpreter interpreter_;
  OutputMeaning first_output_ = signature_of(model_)->outputs.at(0);
  std::vector<Response> responses_;
};

}  // namespace

Preparations plausible_preparations(const Model& model, const DatasetPtr& samples, const RawPictures& pictures,
                                    const RunSettings& settings) {
  const Preparations usual = usual_preparations(pictures);
  if (usual.size() == 1 || !find_unsupported(model).empty()) return usual;
  return Inference(model, samples, pictures, settings).run(usual);
}

}  // namespace mpconvert

#include "report/exhibits.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/data_uri.h"
#include "report/wording.h"
#include "validation/exhibits.h"

namespace mpconvert {
namespace {

// The longer side of a picture on the page, and as many boxes of each model as stay readable on it.
constexpr double kShownSide = 400;
constexpr size_t kShownBoxes = 30;
// Piper's and VITS's, as for the spectral distance.
constexpr int64_t kUsualSampleRate = 22050;

std::string box_marks(const std::vector<Detection>& detections, const Box& input, bool is_original) {
  std::string svg = cat("<g class=\"", is_original ? "original" : "converted", "\">");
  for (const Detection& each : std::span(detections).first(std::min(detections.size(), kShownBoxes))) {
    const Box box = each.box.within(input);
    svg += cat("<rect x=\"", box.left, "\" y=\"", box.top, "\" width=\"", std::max(box.width(), 0.0), "\" height=\"",
               std::max(box.height(), 0.0), "\"/><text x=\"", std::max(box.left, 0.0) + 3, "\" y=\"",
               is_original ? std::max(box.top, 0.0) + 12 : box.bottom - 4, "\">", each.category, ": ",
               fixed(each.score, 2), "</text>");
  }
  return svg + "</g>";
}

std::string picture_figure(const ComparedPicture& compared) {
  Picture picture = read_picture(compared.file, Decode::pixels);
  const double gain = kShownSide / static_cast<double>(std::max(picture.height, picture.width));
  const auto scaled = [&](int64_t side) {
    return std::max<int64_t>(std::llround(gain * static_cast<double>(side)), 1);
  };
  const int64_t height = scaled(picture.height), width = scaled(picture.width);
  picture = resized(std::move(picture), height, width, Interpolation::bilinear);
  // Where the model's input lies on the picture.
  const Box& frame = compared.frame;
  const double across = static_cast<double>(width) / frame.width(), down = static_cast<double>(height) / frame.height();
  const Box input{-frame.left * across, -frame.top * down, (1 - frame.left) * across, (1 - frame.top) * down};
  return cat("<figure><svg viewBox=\"0 0 ", width, ' ', height, "\" role=\"img\" aria-label=\"Both models' boxes\">",
             "<image width=\"", width, "\" height=\"", height, "\" href=\"", png_data_uri(picture), "\"/>",
             box_marks(compared.expected, input, true), box_marks(compared.actual, input, false), "</svg><figcaption>",
             escape_markup(compared.file), ": ", counted(compared.expected.size(), "detection"), " before, ",
             compared.actual.size(), " after</figcaption></figure>\n");
}

}  // namespace

std::string picture_figures(const Report& report) {
  std::string html;
  for (const OutputResult& output : report.validation.outputs) {
    if (!output.exhibits || !html.empty()) continue;  // boxes, scores and classes have the same pictures
    for (const ComparedPicture& picture : output.exhibits->pictures) {
      try {
        html += picture_figure(picture);
      } catch (const InputError& error) {
        html += cat("<figure>", escape_markup(cat(picture.file, ": ", error.what())), "</figure>\n");
      }
    }
  }
  return html;
}

std::string sound_figures(const Report& report) {
  const int64_t stated = report.options.inputs.sample_rate, rate = stated > 0 ? stated : kUsualSampleRate;
  std::string html;
  for (const OutputResult& output : report.validation.outputs) {
    if (!output.exhibits || !output.exhibits->expected_sound.defined()) continue;
    const Exhibits& own = *output.exhibits;
    float peak = 1;
    for (const float value : own.expected_sound.values<float>()) peak = std::fmax(peak, std::abs(value));
    for (const Tensor* sound : {&own.expected_sound, &own.actual_sound}) {
      html += cat("<figure><audio controls src=\"", wav_data_uri(sound->values<float>(), rate, peak),
                  "\"></audio><figcaption>",
                  escape_markup(cat(sound == &own.expected_sound ? "The original's " : "The converted model's ",
                                    quote(output.name), " for ", own.sound_sample, ", at ", rate, " Hz")),
                  "</figcaption></figure>\n");
    }
  }
  return html;
}

}  // namespace mpconvert

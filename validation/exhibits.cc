#include "validation/exhibits.h"

#include <algorithm>
#include <set>

namespace mpconvert {
namespace {

constexpr size_t kShownPictures = 4;
// 24 seconds at 22.05 kHz, and 1.4 MB of the page.
constexpr int64_t kLongestExcerpt = int64_t{1} << 19;

Tensor sound_excerpt(const Tensor& waveforms) {
  return waveforms.part(0, {std::min(std::ranges::max(waveforms.shape()), kLongestExcerpt)}).clone();
}

}  // namespace

std::shared_ptr<const Exhibits> worst_pictures(const OutputSamples& output) {
  std::vector<const ComparedPicture*> all;
  for (const SampleErrors& sample : output.samples) {
    if (!sample[output.index].detections) continue;
    for (const ComparedPicture& picture : sample[output.index].detections->pictures) {
      if (!picture.file.empty() && picture.expected.size() + picture.actual.size() > 0) all.push_back(&picture);
    }
  }
  std::ranges::stable_sort(all, std::greater(),
                           [](const ComparedPicture* picture) { return picture->smooth_loss.total; });
  std::vector<ComparedPicture> worst;
  std::set<std::string> shown;  // a picture may have been prepared in several ways
  for (const ComparedPicture* picture : all) {
    if (worst.size() < kShownPictures && shown.insert(picture->file).second) worst.push_back(*picture);
  }
  return worst.empty() ? nullptr : std::make_shared<const Exhibits>(std::move(worst));
}

std::optional<size_t> worst_waveform(const OutputSamples& output) {
  const std::vector<Tally> distances = output.tallies(find_metric("max_spectral_distance"));
  const auto worst = std::ranges::max_element(
      distances, {}, [](const Tally& own) { return own.count > 0 ? own.total / own.count : 0; });
  return worst != distances.end() && worst->total > 0 ? std::optional<size_t>(worst - distances.begin()) : std::nullopt;
}

std::shared_ptr<const Exhibits> sound_exhibits(const Datum& expected, const Datum& actual, std::string sample) {
  const Tensor wanted = as_floats(expected), found = as_floats(actual);
  if (wanted.size() <= 1 || found.size() <= 1) return nullptr;
  return std::make_shared<const Exhibits>(Exhibits{{}, sound_excerpt(wanted), sound_excerpt(found), std::move(sample)});
}

}  // namespace mpconvert

#include "data/picture_size.h"

#include <algorithm>
#include <bit>

#include "data/fill_inputs.h"
#include "data/picture.h"
#include "data/stored_array.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// The sides that published classifiers and detectors are trained on, the commonest first.
constexpr int64_t kUsualSides[] = {224, 256, 384, 512, 640, 299, 288, 320, 240, 260, 300, 336, 352, 416, 448,
                                   480, 518, 608, 768, 192, 160, 128, 112, 96,  64,  48,  32,  28,  227, 1024};
// Runs on smaller pictures than this cost so little that every size is tried.
constexpr int64_t kCheapSide = 128;
constexpr size_t kPicturesMeasured = 32;

using Size = std::pair<int64_t, int64_t>;  // height and width

// Those with the fewest factors of two come first, as strided networks refuse them.
std::vector<Size> own_sizes(const std::vector<FileGroup>& groups) {
  std::vector<Size> sizes;
  for (const size_t index : choose_indices(groups.size(), kPicturesMeasured, 0)) {
    for (const SampleFile& file : groups[index].files) {
      if (file.format != FileFormat::picture) continue;
      const Picture picture = in_file(quote(file.path), [&] { return read_picture(file.path, Decode::size_only); });
      sizes.emplace_back(picture.height, picture.width);
    }
  }
  std::ranges::sort(sizes, {},
                    [](Size size) { return std::pair(std::countr_zero<uint64_t>(size.first | size.second), size); });
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes;
}

Feed resized_feed(Feed feed, const std::vector<ModelInput>& inputs, const RawPictures& pictures, Size size) {
  std::erase_if(feed, [&](const auto& entry) { return can_be_filled(*find_input(inputs, entry.first)); });
  for (const RawPictures::Input& input : pictures.inputs) {
    Tensor& tensor = feed.at(input.name);
    Shape shape = tensor.shape();
    const auto width = shape.end() - (input.channels_last ? 2 : 1);
    std::tie(*(width - 1), *width) = size;
    tensor = Tensor::zeros(tensor.dtype(), shape);
  }
  fill_inputs(feed, inputs);
  return feed;
}

}  // namespace

int64_t choose_picture_side(const Model& model, const std::vector<ModelInput>& inputs, const RawPictures& pictures,
                            const std::vector<FileGroup>& groups, const Feed& example, bool prefers_usual) {
  if (!find_unsupported(model).empty()) return 0;
  const Interpreter interpreter(model);
  const auto takes = [&](Size size) {
    try {
      interpreter.run(resized_feed(example, inputs, pictures, size));
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  const std::vector<Size> sizes = own_sizes(groups);
  const auto is_small = [](Size size) { return std::max(size.first, size.second) <= kUsualSides[0]; };
  const bool is_sized = sizes.size() == 1 && sizes[0].first == sizes[0].second;
  const bool may_stay = (sizes.size() == 1 || fixed_batch_size(inputs) <= 1) &&
                        (!prefers_usual || is_sized || std::ranges::all_of(sizes, is_small));
  if (may_stay && takes(sizes.front()) && (sizes.size() == 1 || takes(sizes.back()))) return 0;
  for (const int64_t side : kUsualSides) {
    if (takes({side, side})) return side;
  }
  for (int64_t side = kCheapSide; side > 0; --side) {
    if (takes({side, side})) return side;
  }
  return 0;
}

}  // namespace mpconvert

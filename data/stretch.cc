#include "data/stretch.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/axis_view.h"
#include "core/cast.h"

namespace mpconvert {
namespace {

// More would only be loaded to little end; they are used again instead.
constexpr size_t kMostSources = 64;

using AxisPlace = InputAxis::Place;

// Where one position of the result comes from. A negative position is padding, of zeros.
struct Pick {
  size_t source;
  int64_t position;
};

size_t element_bytes(const Tensor& tensor) { return storage_bytes(tensor.dtype(), 1); }

Tensor pick_along(const std::vector<Feed>& sources, const AxisPlace& place, const std::vector<Pick>& picks) {
  const Tensor& first = sources[0].at(place.input);
  Shape shape = first.shape();
  shape[place.axis] = std::ssize(picks);
  Tensor result = Tensor::zeros(first.dtype(), shape);
  const AxisView view(shape, static_cast<int64_t>(place.axis));
  const size_t run = view.inner * element_bytes(first);
  std::vector<const Tensor*> tensors;
  for (const Feed& source : sources) tensors.push_back(&source.at(place.input));
  std::byte* out = result.mutable_bytes();
  for (int64_t outer = 0; run > 0 && outer < view.outer; ++outer) {
    for (const auto [source, position] : picks) {
      const Tensor& from = *tensors[source];
      if (position >= 0) std::memcpy(out, from.bytes() + (outer * from.shape()[place.axis] + position) * run, run);
      out += run;
    }
  }
  return result;
}

// Each diagonal continues the first row or column, so a causal mask stays causal.
Tensor extend_diagonals(const Tensor& square, size_t rows, size_t columns, int64_t size) {
  Shape shape = square.shape();
  const int64_t last = shape[rows] - 1;
  shape[rows] = shape[columns] = size;
  Tensor result(square.dtype(), shape);
  const Shape from = strides_of(square.shape()), to = strides_of(shape);
  const size_t bytes = element_bytes(square);
  for (int64_t at = 0; at < result.size(); ++at) {
    const auto index = [&](size_t axis) { return at / to[axis] % shape[axis]; };
    const int64_t diagonal = std::clamp(index(columns) - index(rows), -last, last);
    int64_t offset = std::abs(diagonal) * from[diagonal < 0 ? rows : columns];
    for (size_t axis = 0; axis < shape.size(); ++axis)
      offset += axis == rows || axis == columns ? 0 : index(axis) * from[axis];
    std::memcpy(result.mutable_bytes() + at * bytes, square.bytes() + offset * bytes, bytes);
  }
  return result;
}

Tensor count_from(const Feed& source, const AxisPlace& place, int64_t start, int64_t size) {
  const Tensor starts = pick_along({source}, place, std::vector(size, Pick{0, start}));
  const AxisView view(starts.shape(), static_cast<int64_t>(place.axis));
  Tensor counts = cast(starts, DType::fp64).clone();
  for (int64_t at = 0; at < counts.size(); ++at)
    counts.mutable_data<double>()[at] += static_cast<double>(at / view.inner % size);
  return cast(counts, starts.dtype());
}

// Bilinear, with the filter as wide as a pixel of the result where that is wider, as Pillow has it.
Tensor resample(const Tensor& tensor, size_t axis, int64_t size) {
  const Tensor floats = cast(tensor, DType::fp32);
  const AxisView view(tensor.shape(), static_cast<int64_t>(axis));
  Shape shape = tensor.shape();
  shape[axis] = size;
  Tensor result = Tensor::zeros(DType::fp32, shape);
  const double scale = static_cast<double>(view.length) / static_cast<double>(size), reach = std::max(scale, 1.0);
  std::vector<std::vector<std::pair<int64_t, float>>> taps(size);
  for (int64_t to = 0; to < size; ++to) {
    const double centre = ((static_cast<double>(to) + 0.5) * scale) - 0.5;
    float total = 0;
    for (auto from = std::max<int64_t>(std::llround(std::ceil(centre - reach)), 0);
         from < view.length && static_cast<double>(from) < centre + reach; ++from) {
      total += taps[to].emplace_back(from, 1 - (std::abs(static_cast<double>(from) - centre) / reach)).second;
    }
    for (auto& [from, weight] : taps[to]) weight /= total;
  }
  float* out = result.mutable_data<float>();
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    const float* in = floats.data<float>() + outer * view.length * view.inner;
    for (int64_t to = 0; to < size; ++to, out += view.inner) {
      for (const auto& [from, weight] : taps[to]) {
        for (int64_t at = 0; at < view.inner; ++at) out[at] += weight * in[from * view.inner + at];
      }
    }
  }
  if (!is_float(tensor.dtype())) {
    for (float& value : result.mutable_values<float>()) value = std::round(value);
  }
  return cast(result, tensor.dtype());
}

void state_size(Feed& feed, const InputAxis& axis, int64_t size) {
  const auto set = [&](const std::string& input, std::optional<size_t> element) {
    Tensor& tensor = feed.at(input);
    std::vector<int64_t> values = to_integers(tensor);
    for (size_t at = 0; at < values.size(); ++at) values[at] = element.value_or(at) == at ? size : values[at];
    tensor = cast(Tensor::from(tensor.shape(), values), tensor.dtype());
  };
  if (!axis.lengths.empty()) set(axis.lengths, {});
  for (const InputAxis::Statement& statement : axis.statements) set(statement.input, statement.element);
}

Feed resize_along(Feed feed, const InputAxis& axis, int64_t size) {
  std::vector<Pick> nearest;
  for (int64_t to = 0, own = axis.size_in(feed); to < size; ++to)
    nearest.push_back({0, (2 * to + 1) * own / (2 * size)});
  for (const AxisPlace& place : axis.places) {
    Tensor& tensor = feed.at(place.input);
    const bool is_smooth = place.input != axis.mask && (is_float(tensor.dtype()) || tensor.dtype() == DType::uint8);
    tensor = is_smooth ? resample(tensor, place.axis, size) : pick_along({feed}, place, nearest);
  }
  state_size(feed, axis, size);
  return feed;
}

bool is_resized(const InputAxis& axis) {
  return axis.is_picture && (axis.kind == InputAxis::Kind::side || axis.twin_of(axis.places[0]));
}

bool can_pad(const InputAxis& axis) {
  return (!axis.mask.empty() || !axis.lengths.empty()) && axis.statements.empty() &&
         std::ranges::none_of(axis.places, [&](const AxisPlace& place) { return axis.twin_of(place); });
}

Feed pad_along(Feed feed, const InputAxis& axis, int64_t size) {
  std::vector<Pick> picks;
  for (int64_t at = 0, own = axis.size_in(feed); at < size; ++at) picks.push_back({0, at < own ? at : -1});
  for (const AxisPlace& place : axis.places) feed.at(place.input) = pick_along({feed}, place, picks);
  return feed;
}

std::vector<Pick> pick_positions(const std::vector<Feed>& sources, const InputAxis& axis, int64_t size, size_t piece) {
  std::vector<Pick> all;
  for (size_t source = 0; source < sources.size(); ++source) {
    const std::vector<int64_t> filled = axis.filled_in(sources[source]);
    for (size_t at = axis.keeps_first; at + axis.keeps_last < filled.size(); ++at) all.push_back({source, filled[at]});
  }
  const std::vector<int64_t> filled = axis.filled_in(sources[0]);
  if (all.empty()) all.push_back({0, filled[0]});
  // A text is read from its start, while sound tends to start with silence.
  const int64_t spare = std::max<int64_t>(std::ssize(all) - size, 0);
  const int64_t start = axis.kind == InputAxis::Kind::batch ? static_cast<int64_t>(piece) * size
                        : axis.is_tokens                    ? 0
                                                            : spare / 2;
  std::vector<Pick> picks;
  if (axis.keeps_first) picks.push_back({0, filled.front()});
  for (int64_t at = start; std::ssize(picks) + axis.keeps_last < size; ++at) picks.push_back(all[at % all.size()]);
  if (std::ssize(picks) < size) picks.push_back({0, filled.back()});
  return picks;
}

// The sources must have the same sizes along all other axes.
Feed join_along(const std::vector<Feed>& sources, const InputAxis& axis, int64_t size, size_t piece) {
  const std::vector<Pick> picks = pick_positions(sources, axis, size, piece);
  Feed feed = sources[0];
  for (const AxisPlace& place : axis.places) {
    const AxisPlace* twin = axis.twin_of(place);
    if (twin && twin->axis < place.axis) continue;
    feed.at(place.input) = twin ? extend_diagonals(sources[0].at(place.input), place.axis, twin->axis, size)
                           : place.counts_up ? count_from(sources[0], place, axis.filled_in(sources[0])[0], size)
                                             : pick_along(sources, place, picks);
  }
  state_size(feed, axis, size);
  return feed;
}

// Whether each of the axis's inputs has its size there, and elsewhere the shape that it has in `first`.
bool can_join(const Feed& feed, const Feed& first, const InputAxis& axis) {
  return axis.size_in(feed) > 0 && std::ranges::all_of(axis.places, [&](const AxisPlace& place) {
           Shape shape = first.at(place.input).shape();
           shape[place.axis] = axis.size_in(feed);
           if (const AxisPlace* twin = axis.twin_of(place)) shape[twin->axis] = axis.size_in(feed);
           return feed.at(place.input).shape() == shape;
         });
}

// Whether the sample is like those that showed the axes.
bool follows(const Feed& feed, const std::vector<InputAxis>& axes) {
  return std::ranges::all_of(axes, [&](const InputAxis& axis) {
    const auto has = [&](const std::string& input) { return input.empty() || feed.contains(input); };
    const auto has_place = [&](const AxisPlace& place) {
      return has(place.input) && place.axis < feed.at(place.input).shape().size();
    };
    return has(axis.lengths) && std::ranges::all_of(axis.statements, has, &InputAxis::Statement::input) &&
           std::ranges::all_of(axis.places, has_place) && (axis.is_fixed || can_join(feed, feed, axis));
  });
}

Feed join_unlike(std::vector<Feed> sources, const std::vector<InputAxis>& axes, const InputAxis& axis, int64_t size,
                 size_t piece) {
  for (const InputAxis& other : axes) {
    if (&other == &axis || other.is_fixed) continue;
    const bool pads = axis.kind == InputAxis::Kind::batch && can_pad(other);
    int64_t common = other.size_in(sources[0]);
    for (const Feed& source : sources) common = pads ? std::max(common, other.size_in(source)) : common;
    for (Feed& source : sources) {
      if (other.size_in(source) == common) continue;
      source = pads                ? pad_along(source, other, common)
               : is_resized(other) ? resize_along(source, other, common)
                                   : join_along({source}, other, common, 0);
    }
  }
  std::erase_if(sources, [&, first = sources[0]](const Feed& source) { return !can_join(source, first, axis); });
  return join_along(sources, axis, size, piece);
}

size_t sources_along(const InputAxis& axis, int64_t size) {
  if (is_resized(axis)) return axis.is_tiled && size >= 2 * axis.largest ? 2 : 1;
  const double special = axis.keeps_first + axis.keeps_last;
  const double count = (static_cast<double>(size) - special) / std::max(axis.mean_filled - special, 1.0);
  return static_cast<size_t>(std::clamp<double>(std::ceil(count - 1e-6), 1, kMostSources));
}

}  // namespace

Feed stretch_sample(const std::vector<InputAxis>& axes, const std::vector<Feed>& sources, const AxisSizes& sizes,
                    size_t piece) {
  std::vector<Feed> parts;
  std::ranges::copy_if(sources, std::back_inserter(parts), [&](const Feed& source) {
    return follows(source, axes) && (parts.empty() || are_alike(source, parts[0]));
  });
  if (parts.empty()) return {};
  // An area is joined from strips, which are joined from sources.
  for (const auto& [index, size] : sizes) {
    const InputAxis& axis = axes[index];
    const size_t step = index == sizes.rbegin()->first ? parts.size() : sources_along(axis, size);
    std::vector<Feed> joined;
    for (size_t first = 0; first < parts.size(); first += step) {
      const std::span group = std::span(parts).subspan(first, std::min(step, parts.size() - first));
      const auto tiles = static_cast<int64_t>(is_resized(axis) ? sources_along(axis, size) : 0);
      for (Feed& part : tiles > 0 ? group : std::span<Feed>())
        part = resize_along(part, axis, (size + tiles - 1) / tiles);
      joined.push_back(tiles == 1 ? group[0] : join_unlike({group.begin(), group.end()}, axes, axis, size, piece));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

size_t sources_needed(const std::vector<InputAxis>& axes, const AxisSizes& sizes) {
  size_t count = 1;
  for (const auto& [index, size] : sizes) count *= sources_along(axes[index], size);
  return std::min(count, kMostSources);
}

}  // namespace mpconvert

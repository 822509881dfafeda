#include "validation/domain.h"

#include <algorithm>

#include "core/text.h"

namespace mpconvert {

bool Domain::spans_units() const {
  const auto in_pixel_units = std::ranges::count_if(preparations, &Preparation::keeps_pixel_units);
  return in_pixel_units > 0 && in_pixel_units < std::ssize(preparations);
}

std::string describe_pictures(const Domain& domain) {
  std::vector<std::string> parts, levels;
  if (domain.picture_side > 0) parts.push_back(cat(domain.picture_side, 'x', domain.picture_side));
  if (domain.may_be_bgr) parts.emplace_back("RGB or BGR");
  for (const Preparation* preparation : domain.preparations) levels.emplace_back(preparation->name);
  if (!levels.empty()) parts.push_back("scaled as " + join(levels, ", or "));
  return cat("assumed to be ", join(parts), "; ", levels.empty() ? "--resize" : "--preprocess, or --mean and --std,",
             " says otherwise");
}

std::string describe_choices(const Domain& domain) {
  std::vector<std::string> choices;
  for (const Preparation* preparation : domain.preparations)
    choices.push_back(cat(preparation->flags, " (", preparation->name, ')'));
  return cat("say which the model takes: ", join(choices, ", or "),
             domain.may_be_bgr ? "; add --colour-order bgr if it reads blue first" : "");
}

}  // namespace mpconvert

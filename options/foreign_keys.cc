#include "options/foreign_keys.h"

#include "core/error.h"
#include "options/option_table.h"

namespace mpconvert {
namespace {

constexpr std::pair<const char*, const char*> kRenamed[] = {
    {"forward_dtype", "dtype"},
    {"master_dtype", "weights_dtype"},
    {"grad_clip_threshold", "gradient_clip"},
};

// As in Keras, a bare type is that type throughout.
struct TypedMode {
  const char *name, *dtype, *mode;
};
constexpr TypedMode kTypedModes[] = {
    {"fp16", "fp16", "pure"},
    {"bf16", "bf16", "pure"},
    {"mixed_fp16", "fp16", "mixed"},
    {"mixed_bf16", "bf16", "mixed"},
};

std::optional<Setting> take_setting(Settings& settings, const std::string& key) {
  const auto entry = settings.extract(key);
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

bool switch_value(const Setting& setting) {
  try {
    return parse_switch(setting.values.back());
  } catch (const InputError& error) {
    throw InputError(quote(setting.written_key), ": ", error.what());
  }
}

// The value in its usual spelling.
Values canonical_values(const std::string& key, const Setting& setting) {
  const OptionSpec& option = *find_option(key);
  Options scratch;
  option.apply(scratch, setting.values, quote(setting.written_key));
  return option.binding.get(scratch);
}

[[noreturn]] void refuse_disagreement(const Setting& first, const Setting& second) {
  throw InputError(quote(first.written_key), " and ", quote(second.written_key), " disagree; keep one of them");
}

void put(Settings& settings, const std::string& key, const Setting& setting) {
  const auto [entry, added] = settings.emplace(key, setting);
  if (!added && canonical_values(key, entry->second) != canonical_values(key, setting))
    refuse_disagreement(entry->second, setting);
}

void translate_mode(Settings& settings) {
  const auto mode = settings.find("mode");
  if (mode == settings.end()) return;
  for (const TypedMode& typed : kTypedModes) {
    if (lower_case(mode->second.values.back()) != typed.name) continue;
    mode->second.values = {typed.mode};
    put(settings, "dtype", {mode->second.written_key, {typed.dtype}});
  }
}

// A fixed loss scale would multiply a forward pass by thousands, so it is kept for the gradients. Switching dynamic
// loss scaling off says nothing about the forward pass either, and leaves its range scaling on.
void translate_loss_scale(Settings& settings) {
  std::optional<Setting> dynamic = take_setting(settings, "dynamic_loss_scale");
  if (const std::optional<Setting> twin = take_setting(settings, "dynamic_loss_scaling")) {
    if (dynamic && switch_value(*dynamic) != switch_value(*twin)) refuse_disagreement(*dynamic, *twin);
    dynamic = twin;
  }
  const bool is_dynamic = dynamic && switch_value(*dynamic);
  if (is_dynamic) put(settings, "range_scale", {dynamic->written_key, {"dynamic"}});
  if (const std::optional<Setting> scale = take_setting(settings, "loss_scale")) {
    const std::string word = lower_case(scale->values.back());
    const bool is_word = word == "dynamic" || word == "off";
    put(settings, is_word ? "range_scale" : is_dynamic ? "range_scale_start" : "gradient_scale", *scale);
  }
}

}  // namespace

const std::vector<std::string>& foreign_keys() {
  static const std::vector<std::string> keys = {"forward_dtype",      "master_dtype",         "loss_scale",
                                                "dynamic_loss_scale", "dynamic_loss_scaling", "accumulate_fp32",
                                                "grad_clip_threshold"};
  return keys;
}

Settings translate_foreign_keys(Settings settings) {
  for (const auto& [theirs, ours] : kRenamed) {
    if (const std::optional<Setting> setting = take_setting(settings, theirs)) put(settings, ours, *setting);
  }
  if (const std::optional<Setting> setting = take_setting(settings, "accumulate_fp32")) {
    put(settings, "accumulate", {setting->written_key, {switch_value(*setting) ? "fp32" : "native"}});
  }
  translate_mode(settings);
  translate_loss_scale(settings);
  return settings;
}

}  // namespace mpconvert

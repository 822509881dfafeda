#include "core/error.h"
#include "targets/profile.h"

namespace mpconvert {

// Each is defined in its runtime's file. A static library links only the files that are named.
using ProfileMaker = std::unique_ptr<const TargetProfile>();
ProfileMaker generic_target, ort_cpu_target, ort_cpu_vnni_target, ort_arm_target, tensorrt_target, openvino_target,
    cuda_target, qnn_target, webgpu_target;

namespace {

using Registry = std::vector<std::unique_ptr<const TargetProfile>>;

Registry& registry() {
  static Registry profiles = [] {
    Registry built_in;
    for (ProfileMaker* make : {generic_target, ort_cpu_target, ort_cpu_vnni_target, ort_arm_target, tensorrt_target,
                               openvino_target, cuda_target, qnn_target, webgpu_target}) {
      built_in.push_back(make());
    }
    return built_in;
  }();
  return profiles;
}

const TargetProfile* find_profile(std::string_view name) {
  const auto found = std::ranges::find(registry(), name, &TargetProfile::name);
  return found == registry().end() ? nullptr : found->get();
}

}  // namespace

Target Target::add(std::unique_ptr<const TargetProfile> profile) {
  if (find_profile(profile->name)) throw InputError("there is a target named ", quote(profile->name), " already");
  return Target(registry().emplace_back(std::move(profile))->name);
}

std::optional<Target> Target::find(std::string_view name) {
  const TargetProfile* profile = find_profile(name);
  return profile ? std::optional(Target(profile->name)) : std::nullopt;
}

const TargetProfile& target_profile(Target target) { return *find_profile(target.name()); }

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const auto& profile : registry()) names.emplace_back(profile->name);
  return names;
}

}  // namespace mpconvert

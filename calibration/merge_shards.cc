#include "calibration/statistics_file.h"
#include "core/error.h"

namespace mpconvert {
namespace {

void require_same_run(const StatisticsFile& first, const std::string& first_path, const StatisticsFile& other,
                      const std::string& path) {
  if (other.model_sha256 != first.model_sha256) {
    throw InputError(quote(path), " belongs to another model than ", quote(first_path));
  }
  if (other.data_fingerprint != first.data_fingerprint || other.synthetic != first.synthetic ||
      other.simplified != first.simplified || other.sample_hashes != first.sample_hashes) {
    throw InputError(quote(path), " comes from other data or options than ", quote(first_path));
  }
  if (other.shard_count != first.shard_count) {
    throw InputError(quote(path), " is one of ", counted(other.shard_count, "shard"), ", but ", quote(first_path),
                     " is one of ", first.shard_count);
  }
}

}  // namespace

StatisticsFile merge_statistics_files(const std::vector<std::string>& paths) {
  if (paths.empty()) throw InputError("there are no statistics files to merge");
  StatisticsFile merged = load_statistics(paths[0]);
  std::map<int64_t, std::string> holders;
  const auto claim = [&](const StatisticsFile& file, const std::string& path) {
    for (const int64_t shard : file.shards) {
      const auto [holder, is_new] = holders.emplace(shard, path);
      if (is_new) continue;
      throw InputError("shard ", shard, "/", file.shard_count, " is repeated: it is in ", quote(holder->second),
                       " and in ", quote(path));
    }
  };
  claim(merged, paths[0]);
  for (size_t i = 1; i < paths.size(); ++i) {
    const StatisticsFile file = load_statistics(paths[i]);
    require_same_run(merged, paths[0], file, paths[i]);
    claim(file, paths[i]);
    merged.model_name = std::min(merged.model_name, file.model_name);
    merged.statistics.merge(file.statistics);
  }
  for (int64_t shard = 0; shard < merged.shard_count; ++shard) {
    if (!holders.contains(shard)) throw InputError("shard ", shard, "/", merged.shard_count, " is missing");
  }
  // Now it is what a single run would have written.
  merged.shard_count = 1;
  merged.shards = {0};
  return merged;
}

}  // namespace mpconvert

// The versioned statistics file, and the merging of shards.
#pragma once

#include "calibration/statistics.h"
#include "data/sample_set.h"

namespace mpconvert {

struct StatisticsFile {
  std::string model_name, model_sha256;
  std::string data_fingerprint;  // of the whole sample list, so that shards of different data don't merge
  bool synthetic = false;
  int64_t shard_count = 1;
  std::vector<int64_t> shards;  // those that it holds
  ModelStatistics statistics;
  bool simplified = true;  // whether they are of the graph at --opt-level O1, which has fewer values
  std::optional<ContentHashes> sample_hashes;  // of the whole sample list; absent if the file does not say
};

std::string serialize_statistics(const StatisticsFile& file);
StatisticsFile load_statistics(const std::string& path);
// An InputError for a missing, repeated or foreign shard.
StatisticsFile merge_statistics_files(const std::vector<std::string>& paths);

}  // namespace mpconvert

#include "validation/budget.h"

#include <utility>

namespace mpconvert {

Budget default_budget(DType narrowest) {
  // fp32 stands for rewrites that should change nothing but the order of sums. Types with no row need only stay finite.
  constexpr std::pair<DType, double> kMinSqnrDb[] = {
      {DType::fp32, 60}, {DType::fp16, 35}, {DType::bf16, 25}, {DType::int8, 20}, {DType::uint8, 20}};
  Budget budget;
  for (const auto& [dtype, db] : kMinSqnrDb) {
    if (dtype == narrowest) budget.all.min_sqnr_db = db;
  }
  return budget;
}

}  // namespace mpconvert

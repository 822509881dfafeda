// How two plans of one graph differ.
#pragma once

#include "passes/plan.h"

namespace mpconvert {

// Whether they give the same model.
bool is_same(const Plan& a, const Plan& b);
int64_t count_promoted(const Plan& first, const Plan& found);

}  // namespace mpconvert

// The parts of the report that come from the plan: nodes, values and shares.
#pragma once

#include "passes/apply_plan.h"
#include "report/report.h"

namespace mpconvert {

// A search that leaves a smaller share than this has all but given up.
inline constexpr double kAlmostNoShare = 0.25;

// Multiply-adds for one sample: as measured, else from the shapes.
WorkTable work_per_sample(const Model& prepared, const ModelStatistics* statistics);

// Call it once report.validation has its layers, as the worst ones get histograms.
void describe_plan(const Model& prepared, const Plan& plan, const Rewritten& rewritten, const WorkTable& work,
                   const ModelStatistics* statistics, Report& report);

// Holds report.share against --min-share, or without one warns if the search has left almost none.
void check_share(Report& report);
void warn_if_unreduced(Report& report);

}  // namespace mpconvert

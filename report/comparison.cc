#include "report/comparison.h"

#include "core/text.h"
#include "core/version.h"
#include "options/json.h"
#include "report/charts.h"
#include "report/page_assets.h"
#include "report/wording.h"

namespace mpconvert {
namespace {

using Row = std::vector<std::string>;

bool passes(const ComparedStrategy& strategy) {
  return strategy.refusal.empty() && strategy.report.validation.verdict == Verdict::pass;
}

std::optional<double> speedup_of(const Report& report) {
  return report.runtime && report.runtime->speed ? std::optional(report.runtime->speed->speedup) : std::nullopt;
}

double size_ratio(const Report& report) {
  return static_cast<double>(report.converted.bytes) /
         static_cast<double>(std::max<uint64_t>(report.original.bytes, 1));
}

// The first holds the titles.
std::vector<Row> table_rows(const ComparisonTable& table) {
  std::vector<Row> rows{{"strategy", "size", "speed", "SQNR", "coverage", "verdict", "command"}};
  for (const auto& [name, command, refusal, report] : table.strategies) {
    const std::optional<double> speedup = speedup_of(report), sqnr_db = report.validation.min_sqnr_db();
    const std::string verdict =
        verdict_name(report.validation.verdict) + (report.proof.is_strong() ? "" : ", weak proof");
    rows.push_back(!refusal.empty()
                       ? Row{name, "-", "-", "-", "-", "refused", refusal}
                       : Row{name,
                             cat(byte_count(report.converted.bytes), " (", fixed(100 * size_ratio(report), 0), "%)"),
                             speedup ? speed_text(*speedup) : "-", sqnr_db ? sqnr_text(*sqnr_db) : "-",
                             percent(report.share), verdict, command});
  }
  return rows;
}

std::string advice(const ComparisonTable& table) {
  const ComparedStrategy *smallest = nullptr, *fastest = nullptr;
  for (const ComparedStrategy& strategy : table.strategies) {
    if (!passes(strategy)) continue;
    if (!smallest || strategy.report.converted.bytes < smallest->report.converted.bytes) smallest = &strategy;
    if (speedup_of(strategy.report) > (fastest ? speedup_of(fastest->report) : 1)) fastest = &strategy;
  }
  if (!smallest) return "No strategy passes its budget.";
  return cat(
      "Of those that pass, the smallest is ", smallest->name,
      fastest ? " and the fastest is " + fastest->name : ", and none was measured to be faster than the original",
      smallest->report.options.objective == Objective::speed ? "." : ". --objective speed searches for a faster model.",
      smallest->report.options.budget.stated() ? "" : " Each is held to the default budget of its type.");
}

}  // namespace

int ComparisonTable::exit_code() const { return std::ranges::none_of(strategies, passes); }

std::string comparison_text(const ComparisonTable& table) {
  const std::vector<Row> rows = table_rows(table);
  std::vector<size_t> widths(rows[0].size() - 1);
  for (const Row& row : rows) {
    for (size_t at = 0; at < widths.size(); ++at) widths[at] = std::max(widths[at], row[at].size() + 2);
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t at = 0; at < widths.size(); ++at) text += row[at] + std::string(widths[at] - row[at].size(), ' ');
    text += printable(row.back()) + '\n';
  }
  return cat(text, advice(table), '\n');
}

std::string comparison_json(const ComparisonTable& table) {
  const auto figure = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json rows = Json::array(), json = Json::object();
  for (const auto& [name, command, refusal, report] : table.strategies) {
    Json row = Json::object();
    row["name"] = name, row["command"] = command;
    row["verdict"] = refusal.empty() ? verdict_name(report.validation.verdict) : "refused";
    row["reason"] = refusal.empty() ? report.validation.reason : refusal;
    if (refusal.empty()) {
      row["bytes"] = report.converted.bytes, row["size"] = size_ratio(report), row["sha256"] = report.converted.sha256;
      row["speedup"] = figure(speedup_of(report)), row["min_sqnr_db"] = figure(report.validation.min_sqnr_db());
      row["share"] = report.share, row["budget"] = limits_json(report.budget.all), row["warnings"] = report.warnings;
      row["proof"] = report.proof.is_strong() ? "strong" : "weak", row["proof_reasons"] = report.proof.reasons;
    }
    rows.push_back(std::move(row));
  }
  json["schema_version"] = 1, json["tool"] = cat("mpconvert ", version()), json["command"] = "compare";
  json["model"] = table.model, json["exit_code"] = table.exit_code(), json["rows"] = std::move(rows);
  return json_text(json);
}

std::string comparison_html(const ComparisonTable& table) {
  std::string rows;
  for (const Row& row : table_rows(table)) {
    const char* tag = rows.empty() ? "th" : "td";
    rows += "<tr>";
    for (const std::string& cell : row)
      rows += cat('<', tag, &cell == &row.back() ? "" : " class=\"word\"", '>', escape_markup(cell), "</", tag, '>');
    rows += "</tr>\n";
  }
  std::vector<ScatterPoint> by_speed, by_size;
  for (const ComparedStrategy& strategy : table.strategies) {
    const std::optional<double> sqnr_db = strategy.report.validation.min_sqnr_db(),
                                speedup = speedup_of(strategy.report);
    if (sqnr_db) by_size.push_back({strategy.name, 100 * size_ratio(strategy.report), *sqnr_db, passes(strategy)});
    if (sqnr_db && speedup) by_speed.push_back({strategy.name, *speedup, *sqnr_db, passes(strategy)});
  }
  const std::string title = escape_markup(table.model + " with each strategy");
  return cat("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
             "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>", title,
             "</title>\n<style>", kPageStyle, "</style>\n<h1>", title, "</h1>\n<p>", escape_markup(advice(table)),
             "</p>\n<div class=\"scroll\"><table id=\"strategies\">\n", rows, "</table></div>\n",
             by_speed.empty() ? "" : "<h2>Error against speed</h2>\n" + scatter_chart(by_speed, 1, "x"),
             "<h2>Error against size</h2>\n", scatter_chart(by_size, 100, "%"), "</html>\n");
}

}  // namespace mpconvert

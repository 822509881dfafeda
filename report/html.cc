// One page that loads nothing else. All text passes through escape_markup(), and none reaches the script.
#include <algorithm>

#include "core/text.h"
#include "core/version.h"
#include "report/charts.h"
#include "report/page_assets.h"
#include "report/wording.h"
#include "report/writers.h"

namespace mpconvert {
namespace {

constexpr size_t kWorstLayers = 8;

std::string element(std::string_view tag, std::string_view attributes, std::string_view text) {
  return cat('<', tag, attributes.empty() ? "" : " ", attributes, '>', escape_markup(text), "</", tag, '>');
}

std::string heading(std::string_view title, std::string_view hint = "") {
  return cat(element("h2", "", title), hint.empty() ? "" : element("p", "class=\"hint\"", hint), '\n');
}

std::string cell(std::string_view text) { return element("td", "", text); }
std::string word_cell(std::string_view text, std::string_view style = "") {
  return element("td", cat("class=\"word ", style, '"'), text);
}
std::string number_cell(
    std::optional<double> key, std::string (*text)(double) = [](double value) { return cat(value); }) {
  return key ? element("td", cat("data-key=\"", *key, '"'), text(*key)) : "<td></td>";
}

std::string format_text(const NodeReport& node) {
  if (node.format == DType::undefined) return "";
  const bool stored_apart = node.weights_dtype != DType::undefined && node.weights_dtype != node.format;
  return stored_apart ? cat(format_name(node.format), ", ", format_name(node.weights_dtype), " weights")
                      : cat(format_name(node.format));
}

// A # before a column's title makes it one of numbers.
std::string table(std::string_view id, std::initializer_list<std::string_view> columns,
                  const std::vector<std::string>& rows) {
  std::string html = cat("<div class=\"scroll\"><table id=\"", id, "\"><thead><tr>");
  for (const std::string_view title : columns) {
    const bool is_number = title.starts_with('#');
    html += cat(is_number ? "<th class=\"number\">" : "<th>", element("button", "", title.substr(is_number)), "</th>");
  }
  html += "</tr></thead><tbody>\n";
  for (const std::string& row : rows) html += cat("<tr>", row, "</tr>\n");
  return html + "</tbody></table></div>\n";
}

std::string overview(const Report& report) {
  const bool is_proven = report.validation.verdict == Verdict::pass && report.proof.is_strong();
  const char* style = report.exit_code() ? "fail" : is_proven ? "pass" : "doubt";
  std::string html = element("p", cat("id=\"verdict\" class=\"", style, '"'), verdict_sentence(report));
  for (const std::string& warning : report.warnings) html += element("p", "class=\"warning\"", warning);
  html += "\n<dl>";
  for (const auto& facts : {conversion_facts(report), evidence_facts(report)}) {
    for (const Fact& fact : facts) html += element("dt", "", fact.label) + element("dd", "", fact.text);
  }
  return html + "</dl>\n";
}

std::string budget_section(const Validation& validation) {
  std::vector<std::string> rows;
  for (const Check& check : validation.checks) {
    rows.push_back(cat(cell(check.output), cell(limit_text(check)), cell(measured_text(check)),
                       check.passed ? word_cell("pass", "pass") : word_cell("FAIL", "fail")));
  }
  return rows.empty() ? "" : heading("Budget") + table("checks", {"Output", "Limit", "Measured", "Result"}, rows);
}

std::string error_cells(const ErrorFigures& error) {
  return cat(number_cell(error.sqnr_db, sqnr_text), number_cell(error.max_abs_error), number_cell(error.cosine),
             number_cell(static_cast<double>(error.non_finite)));
}

std::string outputs_section(const Validation& validation) {
  std::vector<std::string> rows;
  for (const OutputResult& output : validation.outputs) {
    rows.push_back(cat(cell(output.name), error_cells(output.error), number_cell(output.agreement, percent),
                       number_cell(output.accuracy, percent), cell(output.note)));
    for (const PartResult& part : output.parts) {
      rows.push_back(
          cat(cell(cat(output.name, ": ", part.name)), error_cells(part.error), cell(""), cell(""), cell("one part")));
    }
  }
  if (rows.empty()) return "";
  return heading("Outputs") +
         table("outputs",
               {"Output", "#SQNR", "#Largest error", "#Cosine", "#Non-finite", "#Agreement", "#Accuracy", "Note"},
               rows);
}

std::string chart_section(const Report& report) {
  if (report.validation.layers.empty()) return "";
  std::map<std::string, DType> formats;
  for (const NodeReport& node : report.nodes) formats[node.name] = node.format;
  return cat(
      heading("Error along the network", cat("The SQNR after each layer, with all the error that has reached it, on ",
                                             counted(report.validation.layer_sample_count, "sample"),
                                             ". Higher is better; exact layers sit on the top line.")),
      error_chart(report.validation.layers, formats, report.budget.all.min_sqnr_db),
      "<p class=\"hint\"><span class=\"int8\">&#9679; int8</span> &nbsp; <span class=\"fp16\">&#9679; 16 bits</span>"
      " &nbsp; &#9679; fp32 &nbsp; <span class=\"broken\">&#9679; not finite</span></p>\n");
}

std::string range_text(Range range) { return cat(brief(range.min), " to ", brief(range.max)); }

std::string choice_text(const ValueReport& value) {
  if (value.range) return cat(value.dtype, " over ", range_text(*value.range), " (", method_name(value.method), ')');
  if (is_integer(value.dtype)) return cat(value.dtype, ", with its range found at run time");
  if (value.range_scale != 1) return cat("held times ", value.range_scale);
  return value.observed ? "observed from " + range_text(*value.observed) : "";
}

std::string worst_section(const Report& report) {
  std::vector<const LayerResult*> layers;
  for (const LayerResult& layer : report.validation.layers) {
    if (layer.error.sqnr_db < kSqnrLimitDb) layers.push_back(&layer);
  }
  if (layers.empty()) return "";
  std::stable_sort(layers.begin(), layers.end(), [](const LayerResult* left, const LayerResult* right) {
    return left->error.sqnr_db < right->error.sqnr_db;
  });
  layers.resize(std::min(layers.size(), kWorstLayers));
  std::string html = heading(
      "Worst layers", "Bars count the original's values, on a logarithmic scale. Shaded: the range that is quantized.");
  html += "<div id=\"worst\">\n";
  for (const LayerResult* layer : layers) {
    html += cat("<figure><figcaption>", element("b", "", layer->node),
                element("div", "", cat(layer->op_type, ", ", decibels(layer->error.sqnr_db))), "</figcaption>");
    const auto value = std::find_if(report.values.begin(), report.values.end(),
                                    [&](const ValueReport& candidate) { return candidate.name == layer->value; });
    if (value != report.values.end()) {
      if (value->observed && !value->histogram.empty()) html += histogram_chart(*value);
      html += element("div", "", choice_text(*value));
    }
    html += "</figure>\n";
  }
  return html + "</div>\n";
}

std::string decisions_section(const Report& report) {
  if (report.nodes.empty()) return "";
  std::map<std::string, std::optional<double>> sqnr;
  for (const LayerResult& layer : report.validation.layers) sqnr[layer.node] = layer.error.sqnr_db;
  double total_work = 0;
  for (const NodeReport& node : report.nodes) total_work += static_cast<double>(node.multiply_adds);
  std::vector<std::string> rows;
  for (const NodeReport& node : report.nodes) {
    const auto work =
        node.multiply_adds ? std::optional(static_cast<double>(node.multiply_adds) / total_work) : std::nullopt;
    rows.push_back(cat(number_cell(static_cast<double>(rows.size() + 1)), cell(node.name), word_cell(node.op_type),
                       word_cell(format_text(node), cat(node.format)), number_cell(work, percent),
                       number_cell(sqnr[node.name], sqnr_text),
                       cell(node.fuses_as.empty() ? node.reason : cat(node.reason, "; fuses as ", node.fuses_as))));
  }
  return cat(heading("Decisions", "Click a title to sort."),
             "<input id=\"filter\" type=\"search\" placeholder=\"Filter\" aria-label=\"Filter the decisions\">",
             table("decisions", {"#Order", "Node", "Operator", "Format", "#Work", "#SQNR", "Reason"}, rows));
}

std::string notes_section(const Report& report) {
  std::string items;
  for (const std::string& note : report.notes) items += element("li", "", note);
  return items.empty() ? "" : cat(heading("Notes"), "<ul>", items, "</ul>\n");
}

std::string footer(const Report& report) {
  std::string html = "<footer>" + element("div", "", cat("mpconvert ", version()));
  for (const FileReport* file : {&report.original, &report.converted}) {
    if (!file->sha256.empty()) html += element("div", "", cat("SHA-256 of ", file->path, ": ", file->sha256));
  }
  return html + "</footer>\n";
}

}  // namespace

std::string html_report(const Report& report) {
  const std::string title = headline(report);
  return cat("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
             "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n", element("title", "", title),
             "\n<style>", kPageStyle, "</style>\n", element("h1", "", title), '\n', overview(report),
             budget_section(report.validation), outputs_section(report.validation), chart_section(report),
             worst_section(report), notes_section(report), decisions_section(report), footer(report), "<script>",
             kPageScript, "</script>\n</html>\n");
}

}  // namespace mpconvert

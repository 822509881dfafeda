// One page that loads nothing else. All text passes through escape_markup(), and none reaches the script.
#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "core/version.h"
#include "report/charts.h"
#include "report/exhibits.h"
#include "report/page_assets.h"
#include "report/wording.h"
#include "report/writers.h"
#include "search/channels.h"
#include "validation/layer_errors.h"
#include "validation/metrics.h"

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

// How much more noise the check would bear, in dB. Absent if it is not about noise, or there is none.
std::optional<double> margin_of(const Check& check) {
  const Metric& metric = find_metric(check.metric);
  const double ratio = metric.error_ratio && check.metric != "finite" ? metric.error_ratio(check) : 0;
  return ratio > 0 ? std::optional(-10 * std::log10(ratio)) : std::nullopt;
}

bool is_narrow(const Check& check) {
  const std::optional<double> margin = margin_of(check);
  return check.passed && margin && lacks_margin(std::pow(10, -*margin / 10));
}

std::string overview(const Report& report) {
  const bool is_pass = report.validation.verdict == Verdict::pass;
  const bool is_close = is_pass && std::ranges::any_of(report.validation.checks, is_narrow);
  const bool is_proven = is_pass && !is_close && report.proof.is_strong();
  const char* style = report.exit_code() ? "fail" : is_proven ? "pass" : "doubt";
  std::string html =
      element("p", cat("id=\"verdict\" class=\"", style, '"'),
              verdict_sentence(report) + (is_close ? ", but narrowly: other samples or another CPU may miss it" : ""));
  for (const std::string& warning : report.warnings) html += element("p", "class=\"warning\"", warning);
  html += "\n<dl>";
  for (const auto& facts : {conversion_facts(report), evidence_facts(report)}) {
    for (const Fact& fact : facts) {
      if (fact.label != "proof") html += element("dt", "", fact.label) + element("dd", "", fact.text);
    }
  }
  return html + "</dl>\n";
}

std::string list_of(const std::vector<std::string>& items) {
  std::string html;
  for (const std::string& item : items) html += element("li", "", item);
  return items.empty() ? "" : cat("<ul>", html, "</ul>\n");
}

std::string proof_section(const Report& report) {
  if (report.validation.verdict == Verdict::not_validated) return "";
  return heading("Proof", report.proof.is_strong() ? "Strong: a real budget, on unseen samples, in the runtime."
                                                   : "The proof is weak:") +
         list_of(report.proof.reasons);
}

std::string models_section(const Report& report) {
  std::vector<std::string> rows;
  for (const Report& model : report.models) {
    const auto speed = model.runtime ? model.runtime->speed : std::nullopt;
    rows.push_back(cat(
        cell(model.converted.path), word_cell(byte_count(model.converted.bytes)), number_cell(model.share, percent),
        number_cell(speed ? std::optional(speed->speedup) : std::nullopt, speed_text), cell(verdict_sentence(model))));
  }
  return rows.size() < 2 ? ""
                         : heading("Models") + table("models", {"File", "Size", "#Share", "#Speed", "Verdict"}, rows);
}

std::string budget_section(const Validation& validation) {
  std::vector<std::string> rows;
  for (const Check& check : validation.checks) {
    if (check.metric == "finite" && check.passed) continue;
    rows.push_back(cat(cell(check.output), cell(limit_text(check)), cell(measured_text(check)),
                       number_cell(margin_of(check), decibels),
                       !check.passed      ? word_cell("FAIL", "fail")
                       : is_narrow(check) ? word_cell("narrow pass", "doubt")
                                          : word_cell("pass", "pass")));
  }
  if (rows.empty()) return "";
  return heading("Budget", "The margin is how much more noise the limit would bear.") +
         table("checks", {"Output", "Limit", "Measured", "#Margin", "Result"}, rows);
}

std::string error_cells(const ErrorFigures& error, std::optional<double> runtime_db) {
  return cat(number_cell(error.sqnr_db, sqnr_text), number_cell(runtime_db, sqnr_text),
             number_cell(error.max_abs_error, brief), number_cell(error.cosine),
             number_cell(static_cast<double>(error.non_finite)));
}

std::string outputs_section(const Report& report) {
  std::map<std::string, std::optional<double>> runtime_db;
  for (size_t i = 0; report.runtime && i < report.runtime->validation.outputs.size(); ++i) {
    runtime_db[report.runtime->validation.outputs[i].name] = report.runtime->validation.outputs[i].error.sqnr_db;
  }
  std::vector<OutputResult> outputs = report.validation.outputs;
  std::ranges::stable_sort(outputs, {}, &OutputResult::is_state);
  std::vector<std::string> rows;
  for (const OutputResult& output : outputs) {
    std::vector<std::string> notes;
    for (const Measurement& measurement : output.measurements) notes.push_back(measurement_text(measurement));
    if (!output.note.empty()) notes.push_back(output.note);
    rows.push_back(cat(cell(output.name), error_cells(output.error, runtime_db[output.name]),
                       number_cell(output.agreement, percent), number_cell(output.accuracy, percent),
                       cell(join(notes, "; "))));
    for (size_t part = 0; part < output.parts.size(); ++part) {
      rows.push_back(cat(cell(cat(output.name, ", part ", part + 1)),
                         error_cells(output.parts[part].error, std::nullopt), cell(""), cell(""),
                         cell("from " + output.parts[part].name)));
    }
  }
  if (rows.empty()) return "";
  return heading("Outputs") + table("outputs",
                                    {"Output", "#SQNR", "#SQNR in the runtime", "#Largest error", "#Cosine",
                                     "#Non-finite", "#Agreement", "#Accuracy", "Note"},
                                    rows);
}

std::string exhibits_section(const Report& report) {
  const auto section = [](const char* title, const char* hint, const std::string& figures) {
    return figures.empty() ? "" : cat(heading(title, hint), "<div class=\"exhibits\">\n", figures, "</div>\n");
  };
  return section("The pictures that change most",
                 "Green: the original's boxes. Dashed magenta: the converted model's. Each has its class and score.",
                 picture_figures(report)) +
         section("The waveform that changes most", "--sample-rate sets the rate at which it plays.",
                 sound_figures(report));
}

const char* budget_legend(std::optional<double> budget_db) {
  return budget_db ? " &nbsp; <span class=\"fail\">- - the outputs' budget</span>" : "";
}

std::string frontier_section(const Report& report) {
  const std::vector<Tradeoff>& frontier = report.search.frontier;
  if (frontier.empty()) return "";
  std::vector<std::string> rows;
  for (const Tradeoff& tradeoff : frontier) {
    rows.push_back(cat(
        number_cell(tradeoff.sqnr_db, sqnr_text), number_cell(tradeoff.share, percent),
        number_cell(static_cast<double>(tradeoff.bytes), [](double bytes) { return byte_count(std::llround(bytes)); }),
        number_cell(tradeoff.speedup, speed_text), cell(tradeoff.flags),
        word_cell(tradeoff.is_chosen ? "this model" : "", "chosen")));
  }
  const std::optional<double> budget_db = report.budget.all.min_sqnr_db;
  return cat(heading("Other trade-offs",
                     "What the search predicts for other limits. Convert with a row's flags to measure it. An exact "
                     "model sits on the top line."),
             frontier_chart(frontier, report.options.objective, budget_db),
             "<p class=\"hint\"><span class=\"chosen\">&#9679; this model</span> &nbsp; &#9679; others",
             budget_legend(budget_db), "</p>\n",
             table("frontier", {"#SQNR", "#Share", "#Size", "#Speed", "Flags", "Chosen"}, rows));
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
      "<p class=\"hint\"><span class=\"int8\">&#9679; quantized</span> &nbsp; <span class=\"fp16\">&#9679; 16 "
      "bits</span>"
      " &nbsp; &#9679; fp32 &nbsp; <span class=\"broken\">&#9679; not finite</span>",
      budget_legend(report.budget.all.min_sqnr_db), "</p>\n");
}

std::string range_text(Range range) { return cat(range.min == 0 ? "0" : brief(range.min), " to ", brief(range.max)); }

std::string choice_text(const ValueReport& value) {
  if (value.range) return cat(value.dtype, " over ", range_text(*value.range), " (", method_name(value.method), ')');
  if (is_integer(value.dtype)) return cat(value.dtype, ", with its range found at run time");
  if (value.range_scale != 1) return cat("held times ", value.range_scale);
  return value.observed ? "observed from " + range_text(*value.observed) : "";
}

std::string worst_section(const Report& report) {
  const std::vector<const LayerResult*> layers = noisiest_layers(report.validation.layers, kWorstLayers);
  if (layers.empty()) return "";
  std::string html = heading("Layers that add the most error",
                             "The SQNR before and after each. Bars count the original's values, on a logarithmic "
                             "scale. Shaded: the range that is quantized.");
  html += "<div id=\"worst\">\n";
  for (const LayerResult* layer : layers) {
    html += cat(
        "<figure><figcaption>", element("b", "", layer->node),
        element("div", "",
                cat(layer->op_type, ": ", sqnr_text(layer->inherited_sqnr_db), " to ", decibels(layer->error.sqnr_db))),
        "</figcaption>");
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
  std::map<std::string, std::optional<double>> sqnr, own_sqnr;
  for (const LayerResult& layer : report.validation.layers) {
    sqnr[layer.node] = layer.error.sqnr_db;
    if (added_noise(layer) > 0) own_sqnr[layer.node] = -10 * std::log10(added_noise(layer));
  }
  double total_work = 0;
  for (const NodeReport& node : report.nodes) total_work += static_cast<double>(node.multiply_adds);
  std::vector<std::string> rows;
  for (const NodeReport& node : report.nodes) {
    if (node.is_added && node.multiply_adds == 0) continue;
    const auto work =
        node.multiply_adds ? std::optional(static_cast<double>(node.multiply_adds) / total_work) : std::nullopt;
    rows.push_back(cat(number_cell(static_cast<double>(rows.size() + 1)), cell(node.name), word_cell(node.op_type),
                       word_cell(format_text(node), cat(node.format)), number_cell(work, percent),
                       number_cell(sqnr[node.name], sqnr_text), number_cell(own_sqnr[node.name], decibels),
                       cell(node.fuses_as.empty() ? node.reason : cat(node.reason, "; fuses as ", node.fuses_as))));
  }
  return cat(
      heading("Decisions", "Own SQNR counts only the error that the node adds. Click a title to sort."),
      "<input id=\"filter\" type=\"search\" placeholder=\"Filter\" aria-label=\"Filter the decisions\">",
      table("decisions", {"#Order", "Node", "Operator", "Format", "#Work", "#SQNR", "#Own SQNR", "Reason"}, rows));
}

std::string notes_section(const Report& report) {
  return report.notes.empty() ? "" : heading("Notes") + list_of(report.notes);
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
             proof_section(report), models_section(report), budget_section(report.validation), outputs_section(report),
             exhibits_section(report), frontier_section(report), chart_section(report), worst_section(report),
             notes_section(report), decisions_section(report), footer(report), "<script>", kPageScript,
             "</script>\n</html>\n");
}

}  // namespace mpconvert

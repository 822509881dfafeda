#include "report/inspection.h"
#include "core/text.h"
#include "options/json.h"

namespace mpconvert {
namespace {

constexpr size_t kLinesShown = 12, kLabelWidth = 15, kLineWidth = 85;

std::string domain_name(const std::string& domain) { return domain.empty() ? "ai.onnx" : domain; }

std::string rounded_count(int64_t count) {
  auto amount = static_cast<double>(count);
  const char* unit = " kMGTPE";
  for (; amount >= 999.5; amount /= 1000) ++unit;
  return *unit == ' ' ? cat(count) : cat(fixed(amount, amount < 99.95 ? 1 : 0), ' ', *unit);
}

std::string section(std::string_view label, std::vector<std::string> lines, size_t limit = kLinesShown) {
  if (lines.size() > limit + 1) {
    const size_t hidden = lines.size() - limit;
    lines.resize(limit);
    lines.push_back(cat("and ", hidden, " more; --json lists all"));
  }
  std::string text;
  for (const std::string& line : lines) {
    text += cat("  ", label, std::string(kLabelWidth - label.size(), ' '), printable(line), '\n');
    label = "";
  }
  return text;
}

std::vector<std::string> port_lines(const std::vector<Inspection::Port>& ports) {
  std::vector<std::string> lines;
  for (const Inspection::Port& port : ports) {
    lines.push_back(
        cat(port.name, ": ", port.type, port.role.empty() ? "" : cat(", ", port.role, " (", port.why, ')')));
  }
  return lines;
}

std::vector<std::string> operator_lines(const Inspection& inspection) {
  std::vector<std::string> lines = {counted(inspection.node_count, "node") + ':'};
  for (const auto& entry : inspection.operators) {
    const std::string item = cat(entry.second, ' ', entry.first, &entry == &inspection.operators.back() ? "" : ",");
    if (lines.back().size() + item.size() > kLineWidth) lines.emplace_back();
    lines.back() += lines.back().empty() ? item : ' ' + item;
  }
  return lines;
}

std::string weights_line(const Inspection& inspection) {
  std::vector<std::string> parts;
  for (const auto& [dtype, bytes] : inspection.weight_bytes_by_type)
    parts.push_back(cat(byte_count(bytes), ' ', dtype));
  return parts.empty() ? "none" : cat(rounded_count(inspection.parameter_count), " values: ", join(parts));
}

std::string work_line(const Inspection& inspection) {
  if (!inspection.multiply_adds) return "unknown: they depend on the inputs; try --shape or --dim";
  std::vector<std::string> shapes;
  for (const auto& [name, shape] : inspection.counted_at) shapes.push_back(cat(name, ' ', shape));
  if (shapes.size() > 3) shapes = {shapes[0], shapes[1], "..."};
  return cat(rounded_count(*inspection.multiply_adds), shapes.empty() ? "" : ", counted at ", join(shapes));
}

std::vector<std::string> risk_lines(const Inspection& inspection) {
  std::vector<std::string> lines;
  for (const bool too_large : {true, false}) {
    for (const Inspection::RiskyConstant& constant : inspection.risky_constants) {
      if (constant.too_large != too_large) continue;
      lines.push_back(cat(quote(constant.name), too_large ? " overflows: " : " underflows: ", constant.max_magnitude,
                          constant.reader.empty() ? "" : ", in ", constant.reader));
    }
  }
  if (lines.empty()) lines.emplace_back("every constant fits");
  return lines;
}

Json ports_json(const std::vector<Inspection::Port>& ports) {
  Json list = Json::array();
  for (const Inspection::Port& port : ports) {
    Json shape = port.type.shape ? Json::array() : Json();
    for (const Dim& dim : port.type.shape.value_or(std::vector<Dim>{})) {
      shape.push_back(dim.size >= 0 ? Json(dim.size) : dim.symbol.empty() ? Json() : Json(dim.symbol));
    }
    Json& entry = list.emplace_back();
    entry["name"] = port.name;
    entry["type"] = cat(port.type);
    entry["dtype"] = cat(port.type.dtype);
    entry["shape"] = shape;
    if (!port.role.empty()) entry["role"] = port.role, entry["role_reason"] = port.why;
  }
  return list;
}

}  // namespace

std::string inspection_text(const Inspection& inspection) {
  std::vector<std::string> opsets, metadata;
  for (const auto& [domain, opset] : inspection.opsets) opsets.push_back(cat(domain, domain.empty() ? "" : " ", opset));
  for (const auto& [key, value] : inspection.metadata) {
    if (key.starts_with("mpconvert")) metadata.push_back(cat(key, ": ", value.substr(0, kLineWidth)));
  }
  const std::vector<std::string> runnable = {"none: the model can be run and validated"};
  return cat(printable(inspection.path), '\n',
             section("file", {cat(byte_count(inspection.file_bytes), ", opset ", join(opsets), ", IR version ",
                                  inspection.ir_version)}),
             section("converted", metadata), section("inputs", port_lines(inspection.inputs)),
             section("outputs", port_lines(inspection.outputs)), section("operators", operator_lines(inspection)),
             section("weights", {weights_line(inspection)}), section("multiply-adds", {work_line(inspection)}),
             section("fp16 range", risk_lines(inspection)),
             section("unsupported", inspection.unsupported.empty() ? runnable : inspection.unsupported,
                     inspection.unsupported.size()));
}

std::string inspection_json(const Inspection& inspection) {
  Json json;
  json["path"] = inspection.path;
  json["file_bytes"] = inspection.file_bytes;
  json["ir_version"] = inspection.ir_version;
  json["opset"] = inspection.opsets.contains("") ? inspection.opsets.at("") : 0;
  for (const char* key : {"opsets", "metadata", "operators", "weight_bytes_by_type", "counted_at"})
    json[key] = Json::object();
  for (const auto& [domain, opset] : inspection.opsets) json["opsets"][domain_name(domain)] = opset;
  for (const auto& [key, value] : inspection.metadata) json["metadata"][key] = value;
  for (const auto& [name, count] : inspection.operators) json["operators"][name] = count;
  for (const auto& [dtype, bytes] : inspection.weight_bytes_by_type) json["weight_bytes_by_type"][cat(dtype)] = bytes;
  for (const auto& [name, shape] : inspection.counted_at) json["counted_at"][name] = shape;
  json["inputs"] = ports_json(inspection.inputs);
  json["outputs"] = ports_json(inspection.outputs);
  json["nodes"] = inspection.node_count;
  json["parameters"] = inspection.parameter_count;
  json["weight_bytes"] = inspection.weight_bytes;
  json["multiply_adds"] = inspection.multiply_adds ? Json(*inspection.multiply_adds) : Json();
  Json& risks = json["outside_fp16_range"] = Json::array();
  for (const Inspection::RiskyConstant& constant : inspection.risky_constants) {
    Json& entry = risks.emplace_back();
    entry["name"] = constant.name;
    entry["reader"] = constant.reader;
    entry["max_magnitude"] = constant.max_magnitude;
    entry["risk"] = constant.too_large ? "overflow" : "underflow";
  }
  json["unsupported"] = inspection.unsupported;
  return json_text(json);
}

}  // namespace mpconvert

#include "graph/schema.h"

#include <onnx/defs/schema.h>

#include <map>
#include <mutex>

#include "graph/extra_schemas.h"

namespace mpconvert {
namespace {

std::vector<Formal> read_formals(const std::vector<onnx::OpSchema::FormalParameter>& parameters) {
  std::vector<Formal> formals;
  for (const auto& parameter : parameters) {
    Formal& formal = formals.emplace_back(Formal{parameter.GetName(), parameter.GetTypeStr()});
    for (const std::string* type : parameter.GetTypes()) {
      // The innermost name of, say, optional(seq(tensor(float16))).
      const size_t start = type->rfind('(') + 1;
      if (const auto dtype = parse_dtype(type->substr(start, type->find(')') - start))) {
        formal.dtypes |= uint64_t{1} << static_cast<int>(*dtype);
      }
    }
  }
  return formals;
}

}  // namespace

const OperatorSignature* find_signature(const std::string& domain, const std::string& op_type, int64_t opset) {
  const onnx::OpSchema* schema = all_schemas().GetSchema(op_type, static_cast<int>(opset), domain);
  if (!schema) return nullptr;
  static std::mutex mutex;
  static std::map<const onnx::OpSchema*, OperatorSignature> known;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(schema);
  if (is_new) {
    entry->second = {schema->since_version(), read_formals(schema->inputs()), read_formals(schema->outputs()),
                     !find_extra_schema(domain, op_type, opset) || schema->since_version() > newest_opset()};
    for (const auto& [name, attribute] : schema->attributes()) entry->second.attributes.push_back(name);
  }
  return &entry->second;
}

int64_t newest_opset() { return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second; }

}  // namespace mpconvert

// Before:  y = Einsum<"bsd,dhk->bshk">(x, w)        After:  y = Reshape(MatMul(x, Reshape(w, [d, h·k])), [b, s, h, k])
//
// Operands are contracted from left to right. Diagonals, and an Einsum that sums over no shared label, stay.
#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

struct Operand {
  Value* value;
  std::string labels;  // one for each axis
};

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

// The labels that are among `others`, or if not `shared`, those that are not.
std::string select(std::string labels, const std::string& others, bool shared = true) {
  std::erase_if(labels, [&](char label) { return has(others, label) != shared; });
  return labels;
}

// Axes under an ellipsis are aligned on the right, and get labels that are no letters.
constexpr std::string_view kEllipsisLabels = "0123456789";

std::string spelled_out(std::string term, size_t axes) {
  const size_t at = term.find("...");
  return at == std::string::npos ? term : term.replace(at, 3, kEllipsisLabels.substr(kEllipsisLabels.size() - axes));
}

class Einsum {
 public:
  explicit Einsum(const NodeRewriter& rewriter) : r_(rewriter) {}

  bool lower() {
    if (!parse() || !find_sizes()) return false;
    Operand result = operands_[0];
    for (size_t i = 1; i < operands_.size(); ++i) {
      std::string kept = output_;
      for (size_t later = i + 1; later < operands_.size(); ++later) kept += operands_[later].labels;
      // Weights go on the right, where runtimes pack them.
      const bool swaps = result.value->constant && !operands_[i].value->constant;
      result = swaps ? contract(operands_[i], result, kept) : contract(result, operands_[i], kept);
    }
    r_.replace_with({arranged(result, output_)});
    return true;
  }

 private:
  bool parse() {
    std::string equation = r_.node().text("equation", ""), all;
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string terms = equation.substr(0, arrow);
    size_t most_unnamed = 0;
    for (const auto piece : std::views::split(terms, ',')) {
      const std::string term(piece.begin(), piece.end());
      Value* value = r_.node().input(operands_.size());
      const bool is_open = has(term, '.');
      if (!value || !is_float(value->dtype()) || (is_open && !value->type.shape)) return false;
      const size_t unnamed = is_open ? value->type.shape->size() + 3 - term.size() : 0;
      if (unnamed > kEllipsisLabels.size()) return false;
      most_unnamed = std::max(most_unnamed, unnamed);
      all += operands_.emplace_back(value, spelled_out(term, unnamed)).labels;
    }
    output_ = spelled_out(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), most_unnamed);
    std::ranges::sort(all);
    for (const char label : all) {
      if (arrow == std::string::npos && std::isalpha(label) && std::ranges::count(all, label) == 1) output_ += label;
    }
    const auto repeats = [](const std::string& labels) {
      return std::ranges::any_of(labels, [&](char label) { return std::ranges::count(labels, label) > 1; });
    };
    return operands_.size() == r_.node().inputs().size() && !has(all, '.') && select(output_, all) == output_ &&
           !repeats(output_) && std::ranges::none_of(operands_, repeats, &Operand::labels) &&
           repeats(select(all, output_, false));
  }

  // False if a label is broadcast, unless it is one of MatMul's batch axes.
  bool find_sizes() {
    for (const auto& [value, labels] : operands_) {
      if (!value->type.shape) continue;
      if (value->type.shape->size() != labels.size()) return false;
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        const int64_t size = (*value->type.shape)[axis].size;
        if (size < 0 || sizes_.try_emplace(labels[axis], size).first->second == size) continue;
        if (operands_.size() > 2 || !has(output_, labels[axis])) return false;
      }
    }
    return true;
  }

  // As a vector of one element.
  Value* size_of(char label) const {
    if (sizes_.contains(label)) return r_.integers({sizes_.at(label)});
    const Operand& source =
        *std::ranges::find_if(operands_, [&](const Operand& each) { return has(each.labels, label); });
    const auto axis = static_cast<int64_t>(source.labels.find(label));
    return r_.emit("Gather", {r_.emit("Shape", {source.value}), r_.integers({axis})});
  }

  // Keeps the first axes, and makes one axis of each group of labels.
  Value* regrouped(Value* x, size_t kept_axes, const std::vector<std::string>& groups) const {
    std::vector<Value*> sizes(kept_axes, r_.integers({0}));
    for (const std::string& group : groups) {
      Value* size = nullptr;
      for (const char label : group) size = size ? r_.emit("Mul", {size, size_of(label)}) : size_of(label);
      sizes.push_back(size ? size : r_.integers({1}));
    }
    return r_.emit("Reshape", {x, sizes.empty() ? r_.integers({}) : r_.emit("Concat", sizes, {{"axis", int64_t{0}}})});
  }

  // Sums over the labels that are not in `order`, and transposes the others to it.
  Value* arranged(const Operand& operand, const std::string& order) const {
    Shape summed, perm;
    for (const char label : select(operand.labels, order, false))
      summed.push_back(static_cast<int64_t>(operand.labels.find(label)));
    for (const char label : order) perm.push_back(static_cast<int64_t>(select(operand.labels, order).find(label)));
    return r_.transpose(r_.sum_over(operand.value, summed), perm);
  }

  Value* as_matrices(const Operand& operand, const std::string& batch, const std::vector<std::string>& groups) const {
    Value* x = arranged(operand, batch + join(groups, ""));
    const auto is_one_axis = [](const std::string& group) { return group.size() == 1; };
    return std::ranges::all_of(groups, is_one_axis) ? x : regrouped(x, batch.size(), groups);
  }

  Operand contract(const Operand& a, const Operand& b, const std::string& kept) {
    const std::string shared = select(a.labels, b.labels), batch = select(shared, kept),
                      inner = select(shared, kept, false);
    const std::string rows = select(select(a.labels, shared, false), kept),
                      columns = select(select(b.labels, shared, false), kept);
    // A plain matrix on the right applies to any number of axes on the left.
    const bool keeps_rows = batch.empty() && !rows.empty();
    const std::vector<Value*> inputs = {
        keeps_rows ? as_matrices(a, rows, {inner}) : as_matrices(a, batch, {rows, inner}),
        as_matrices(b, batch, {inner, columns})};
    Value* y = is_named_ ? r_.emit("MatMul", inputs) : r_.emit_main("MatMul", inputs);
    is_named_ = true;
    if (columns.size() != 1 || (!keeps_rows && rows.size() != 1)) {
      std::vector<std::string> groups;
      for (const char label : keeps_rows ? columns : rows + columns) groups.emplace_back(1, label);
      y = regrouped(y, (keeps_rows ? rows : batch).size(), groups);
    }
    return {y, batch + rows + columns};
  }

  const NodeRewriter& r_;
  std::vector<Operand> operands_;
  std::string output_;
  std::map<char, int64_t> sizes_;  // those that are known
  bool is_named_ = false;
};

}  // namespace

bool lower_einsum(const NodeRewriter& rewriter) { return Einsum(rewriter).lower(); }

}  // namespace mpconvert

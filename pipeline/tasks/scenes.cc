#include "pipeline/tasks/scenes.h"

#include <algorithm>
#include <set>

#include "core/cast.h"
#include "core/log.h"
#include "data/dataset_views.h"
#include "data/hugging_face/model_folder.h"
#include "data/signature.h"
#include "data/stored_array.h"
#include "runtime/interpreter.h"
#include "validation/compare.h"
#include "validation/detection/fit_labels.h"

namespace mpconvert {
namespace {

// Enough rows to show what each column holds, and enough objects to show how labels number their classes.
constexpr size_t kProbedSamples = 4, kProbedForBudget = 16;

class WithScenes : public DatasetView {
 public:
  WithScenes(DatasetPtr samples, const OpenedData& data, const std::shared_ptr<const Detector>& detector,
             const BoxLabels& labels)
      : DatasetView(std::move(samples)) {
    for (size_t index = 0; index < inner_->size(); ++index) {
      Scene& scene = scenes_.emplace_back(detector);
      for (const RowOrigin& origin : inner_->origins(index)) {
        Scene::Shot& shot = scene.pictures.emplace_back();
        if (!data.pictures) continue;
        shot = {origin.file, data.pictures->frame_of(origin.file)};
        if (const auto found = labels.objects.find(origin.file); found != labels.objects.end())
          shot.objects = found->second;
      }
    }
  }
  const Scene* scene(size_t index) const override { return &scenes_.at(index); }

 private:
  std::vector<Scene> scenes_;
};

std::vector<std::string> files_of_sample(const Dataset& samples, size_t index) {
  std::vector<std::string> files;
  for (const RowOrigin& origin : samples.origins(index)) files.push_back(origin.file);
  return files;
}

// In fractions of the input.
BoxLabels read_placed_labels(const std::string& path, const OpenedData& data) {
  if (!data.pictures) throw InputError(quote(path), " holds boxes, which need the pictures' own files as samples");
  if (!data.pictures->is_frame_known)
    throw InputError("labels can't follow the processor's crop or padding; state --resize, --mean and --std");
  std::set<std::string> files;
  for (size_t index = 0; index < data.samples->size(); ++index) {
    for (std::string& file : files_of_sample(*data.samples, index)) files.insert(std::move(file));
  }
  BoxLabels labels = read_box_labels(path, {files.begin(), files.end()});
  for (auto& [file, objects] : labels.objects) {
    const Box frame = objects.empty() ? kWholeFrame : data.pictures->frame_of(file);
    for (LabelledObject& object : objects) object.box = object.box.within(frame);
  }
  return labels;
}

// Samples with objects, if there are labels.
DatasetPtr samples_to_probe(const DatasetPtr& samples, const BoxLabels& labels, size_t count) {
  std::vector<size_t> telling;
  for (size_t index = 0; index < samples->size(); ++index) {
    const auto has_objects = [&](const std::string& file) { return !labels.objects.at(file).empty(); };
    if (labels.objects.empty() || std::ranges::any_of(files_of_sample(*samples, index), has_objects))
      telling.push_back(index);
  }
  if (telling.empty()) throw InputError("the labels have no object in the pictures that are judged");
  return subset(subset(samples, telling), choose_indices(telling.size(), count, 0));
}

std::vector<DetectorRun> run_detector(const Model& model, const Detector& detector, const Dataset& samples,
                                      const RunSettings& settings) {
  const Interpreter interpreter(model, strict(settings));
  std::vector<DetectorRun> runs(samples.size());
  interpreter.for_each_sample(samples.size(), [&](size_t index) {
    const Feed feed = samples.load(index);
    runs[index].batch = PictureBatch::of(detector, feed);
    for (const Datum& output : in_file(cat("the original model fails on ", samples.name(index)),
                                       [&] { return interpreter.run(feed, nullptr, index); }))
      runs[index].outputs.push_back(as_floats(output));
  });
  return runs;
}

// For samples that are arrays, the input's type tells the layout.
std::optional<Detector> detector_of_input(const Signature& signature, const OpenedData& data) {
  if (data.pictures) return Detector{data.pictures->input, data.pictures->channels_last};
  for (const ModelInput& input : signature.inputs) {
    if (input.rank() != 4 && (input.rank() != 3 || input.role != InputRole::picture)) continue;
    const int64_t last = input.dim(input.rank() - 1).size;
    return Detector{input.name, last == 1 || last == 3};
  }
  return std::nullopt;
}

}  // namespace

void add_scenes(const Options& options, const Model& model, const OpenedData& judged_data, DatasetPtr& judged,
                const OpenedData& working_data, DatasetPtr* working) {
  const std::shared_ptr<const Signature> signature = signature_of(model);
  const bool is_labelled = names_box_labels(options.labels);
  const auto limits_map = [](const auto& entry) { return entry.second.max_map_drop.has_value(); };
  const bool is_needed =
      is_labelled || options.budget.all.max_map_drop || std::ranges::any_of(options.budget.outputs, limits_map);
  const bool suits = judged_data.pictures && std::ranges::any_of(signature->outputs, &OutputMeaning::is_boxes);
  if (!(is_needed || suits) || !options.validate || options.stats_only || !find_unsupported(model).empty()) return;
  if (options.data.empty() && options.eval_data.empty()) throw InputError("--max-map-drop needs pictures: --data DIR");

  BoxLabels labels = is_labelled ? read_placed_labels(options.labels, judged_data) : BoxLabels();
  const DatasetPtr probed =
      samples_to_probe(judged ? judged : *working, labels, is_needed ? kProbedForBudget : kProbedSamples);
  std::optional<Detector> detector = detector_of_input(*signature, judged_data);
  const auto runs = detector ? run_detector(model, *detector, *probed, options.run) : std::vector<DetectorRun>{};
  if (!detector || !recognize_detector(model, runs, *detector)) {
    if (!is_needed) return;
    throw InputError(is_labelled ? "labels of boxes need" : "--max-map-drop needs",
                     " a model that takes pictures and gives decoded boxes with scores, and none were found in its "
                     "outputs; name them with --role OUTPUT=boxes and --role OUTPUT=score, or use --metric-command");
  }
  const OutputMeaning& boxes = signature->outputs[detector->boxes.output];
  detector->is_labelled = is_labelled;
  if (is_labelled) {
    std::vector<std::vector<std::string>> files;
    for (size_t index = 0; index < probed->size(); ++index) files.push_back(files_of_sample(*probed, index));
    in_file(quote(options.labels), [&] {
      fit_labels(runs, files, ModelFolder(model).class_names(), boxes.box_format.has_value(), *detector, labels);
    });
  }
  log_detail(cat("boxes: ", quote(boxes.name), " as ", kBoxFormatNames[static_cast<size_t>(detector->format)],
                 detector->in_pixels ? " in pixels" : " in fractions", ", with scores in ",
                 quote(signature->outputs[detector->scores.output].name), detector->needs_nms ? ", before NMS" : ""));
  const auto shared = std::make_shared<const Detector>(*detector);
  if (judged) judged = std::make_shared<WithScenes>(judged, judged_data, shared, labels);
  if (!working) return;
  // The labels are those of the judged pictures, and the search must have them for all or none.
  if (!options.eval_data.empty()) labels = {};
  *working = std::make_shared<WithScenes>(*working, working_data, shared, labels);
}

}  // namespace mpconvert

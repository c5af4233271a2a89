#include <spool/detail/inference.hpp>
#include <spool/detail/program.hpp>
#include <spool/detail/replay.hpp>

#include "common.hpp"

namespace spool::training {
namespace {

/// The rows of all batches. Batches that are padded to lengths of their own cannot be joined like that.
Tensor join_rows(std::string_view what, const std::vector<Tensor>& batches) {
    const Shape& first = batches.front().shape();
    for (const Tensor& batch : batches) {
        const Shape& shape = batch.shape();
        if (shape.empty() || !std::equal(first.begin() + 1, first.end(), shape.begin() + 1, shape.end())) {
            detail::fail<ShapeError>(what, " of two batches are ", first, " and ", shape,
                                     ", but must be rows of one shape; give padded sequences a row for each step");
        }
    }
    return cat(batches);
}

/// Whether a call gives what `model(first)` would: it has that very input, and the model's own mode and weights.
bool is_plain_call(const nn::Layer& model, const Tensor& input, const Tensor& first) {
    return detail::TensorAccess::array_ref(input) == detail::TensorAccess::array_ref(first) && !model.is_training() &&
           !detail::is_tracing() && detail::Substitution::in_force().empty();
}

}  // namespace

Evaluation evaluate(nn::Module& model, DataLoader loader, const BatchFunction& loss, const EvaluateOptions& options) {
    auto* const layer = dynamic_cast<nn::Layer*>(&model);
    if (!options.metrics.empty() && !options.predict && !layer) {
        detail::fail("evaluate: ", model.kind(), " is not a layer, so its metrics need the option `predict`");
    }
    if (!loss || std::ranges::any_of(options.metrics, [](const Metric& metric) { return !metric.measure; }))
        detail::fail("evaluate: the loss or a metric is an empty function");
    loader.drop_open_epoch();
    detail::Inference inference(model);
    std::vector<Tensor> predictions;
    std::vector<Tensor> seen;  // What the model gave the loss for this batch.
    std::vector<Tensor> targets;
    double total = 0;
    double samples = 0;
    for (const Batch& batch : loader) {
        if (loader.batch_samples() == 0) continue;
        const double weight = detail::batch_weight("evaluate", options.count, loader, batch);
        const auto keep = [&](const nn::Layer& called, const Tensor& input, const Tensor& output) {
            if (&called == layer && is_plain_call(called, input, batch[0])) seen.push_back(output.detach());
        };
        seen.clear();
        if (!options.metrics.empty() && !options.predict) inference.on_call = keep;
        if (weight > 0) total += loss(batch).item() * weight;
        inference.on_call = nullptr;
        samples += weight;
        if (options.metrics.empty()) continue;
        predictions.push_back(options.predict    ? options.predict(batch)
                              : seen.size() == 1 ? seen[0]
                                                 : (*layer)(batch[0]));
        targets.push_back(batch.back());
    }
    if (samples == 0) detail::fail("evaluate: the loader has no batches", options.count ? " with a count above 0" : "");

    Evaluation result{.loss = total / samples, .metrics = {}};
    if (options.metrics.empty()) return result;
    const Tensor all_predictions = join_rows("evaluate: the predictions", predictions);
    const Tensor all_targets = join_rows("evaluate: the targets", targets);
    for (const auto& [name, measure] : options.metrics) {
        const bool is_new = result.metrics.emplace(name, measure(all_predictions, all_targets)).second;
        if (!is_new) detail::fail("evaluate: two metrics are named \"", name, "\"");
    }
    return result;
}

Tensor predict(nn::Layer& model, const Tensor& inputs, std::int64_t batch_size) {
    DataLoader loader({inputs}, {.batch_size = batch_size});
    if (loader.size() > 0)
        return predict(model, std::move(loader), [&](const Batch& batch) { return model(batch[0]); });
    const detail::Inference inference(model);
    return model(inputs);
}

Tensor predict(nn::Module& model, DataLoader loader, const BatchFunction& output) {
    loader.drop_open_epoch();
    const detail::Inference inference(model);
    std::vector<Tensor> outputs;
    for (const Batch& batch : loader) {
        if (loader.batch_samples() > 0) outputs.push_back(output(batch));
    }
    if (outputs.empty()) detail::fail("predict: the loader has no batches");
    return join_rows("predict: the outputs", outputs);
}

}  // namespace spool::training

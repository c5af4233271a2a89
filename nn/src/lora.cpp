#include <fnmatch.h>

#include <spool/nn/dense.hpp>
#include <spool/nn/lora.hpp>

#include "tree.hpp"

namespace spool::nn {
namespace {

constexpr std::string_view peft_prefix = "base_model.model";

struct FoundLinear {
    std::string path;
    Linear* layer;
};

std::vector<FoundLinear> linear_layers(const Module& model) {
    std::vector<FoundLinear> found;
    for (const auto& entry : detail::flatten_tree(model)) {
        if (auto* const layer = dynamic_cast<Linear*>(entry.module)) found.push_back({entry.path, layer});
    }
    return found;
}

bool lies_under_pattern(const std::string& path, const std::string& pattern) {
    return detail::lies_under(path, pattern) || fnmatch(pattern.c_str(), path.c_str(), 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), path.c_str(), 0) == 0;
}

/// A model's adapters as a module of their own, with PEFT's names.
class Adapters : public Module {
public:
    Adapters(std::string_view caller, const Module& model) : layers_(linear_layers(model)) {
        std::erase_if(layers_, [](const FoundLinear& found) { return !found.layer->lora.a.defined(); });
        if (layers_.empty()) detail::fail(caller, ": this ", model.kind(), " has no adapters; add_lora adds them");
    }

    [[nodiscard]] std::string kind() const override { return "model's adapters"; }
    void members(Members& add) override {
        for (const auto& [path, layer] : layers_) {
            add.verbatim(detail::joined_path(peft_prefix, path) + ".lora_A.weight", layer->lora.a);
            add.verbatim(detail::joined_path(peft_prefix, path) + ".lora_B.weight", layer->lora.b);
        }
    }
    [[nodiscard]] const std::vector<FoundLinear>& layers() const { return layers_; }

private:
    std::vector<FoundLinear> layers_;
};

}  // namespace

void add_lora(Module& model, const LoraOptions& options) {
    const std::int64_t rank = detail::require_positive("add_lora", "rank", options.rank);
    const double scale = detail::require_positive("add_lora", "alpha", options.alpha) / static_cast<double>(rank);
    detail::require_fraction("add_lora", "dropout", options.dropout);
    const std::vector<FoundLinear> layers = linear_layers(model);
    std::set<const Linear*> chosen;
    for (const std::string& pattern : options.paths.empty() ? std::vector<std::string>(1) : options.paths) {
        bool matches = false;
        for (const auto& [path, layer] : layers) {
            if (!lies_under_pattern(path, pattern)) continue;
            if (layer->lora.a.defined()) detail::fail("add_lora: the Linear at \"", path, "\" has an adapter already");
            chosen.insert(layer);
            matches = true;
        }
        if (!matches) {
            detail::fail("add_lora: no Linear in this ", model.kind(), " lies at or under \"", pattern,
                         "\"; a name at any depth is written as \"*.name\"");
        }
    }

    std::vector<std::pair<Linear*, LoraAdapter>> made;
    ParameterRegistry earlier;
    for (const auto& [path, layer] : layers) {
        earlier.add(path + ".a", layer->lora.a);
        earlier.add(path + ".b", layer->lora.b);
        if (chosen.erase(layer) == 0) continue;
        const Shape& shape = layer->weight.shape();
        LoraAdapter adapter{detail::fan_in_uniform({rank, shape[1]}, shape[1]), Parameter(zeros({shape[0], rank})),
                            scale, options.dropout};
        for (const Parameter& factor : {adapter.a, adapter.b}) factor.convert_to(detail::wider(layer->weight.dtype()));
        made.emplace_back(layer, std::move(adapter));
    }
    for (const auto& [name, parameter] : model.parameters()) {
        if (!earlier.contains(parameter)) parameter.freeze();
    }
    for (auto& [layer, adapter] : made)
        layer->lora = std::move(adapter), ++detail::ModuleAccess::switches(*layer)->changes;
}

void merge_lora(Module& model) {
    const Adapters adapters("merge_lora", model);
    std::map<Linear*, Tensor> merged;
    for (const auto& [path, layer] : adapters.layers()) {
        const LoraAdapter& lora = layer->lora;
        merged[layer] =
            matmul(lora.b.value().detach() * lora.scale, lora.a.value().detach()) + layer->weight.value().detach();
    }
    for (const auto& [layer, value] : merged) {
        Parameter& weight = layer->weight;
        // Whoever else holds the slot, in this module or outside it, has no adapter's product to add.
        if (detail::ParameterAccess::slot(weight).claim.use_count() > 1) weight = detail::in_new_slot(weight);
        detail::replace_value(weight, value);
        layer->lora = {};
    }
}

NamedTensors lora_state(const Module& model) { return Adapters("lora_state", model).state(); }

void load_lora_state(Module& model, const NamedTensors& state) { Adapters("load_lora_state", model).load_state(state); }

}  // namespace spool::nn

#include <fnmatch.h>

#include <spool/nn/dense.hpp>
#include <spool/nn/lora.hpp>

#include "tree.hpp"

namespace spool::detail {

std::vector<LoraSite> lora_sites_in(const nn::Module& model) {
    std::vector<LoraSite> sites;
    for (const TreeEntry& entry : flatten_tree(model)) {
        if (!entry.module) continue;
        for (const LoraSite& site : ModuleAccess::lora_sites(*entry.module))
            sites.emplace_back(site).path = joined_path(entry.path, site.path);
    }
    return sites;
}

Tensor with_adapter(const Tensor& weight, const nn::LoraAdapter& lora, bool is_transposed) {
    const Tensor b = lora.b * lora.scale;
    return (is_transposed ? matmul(transpose(lora.a), transpose(b)) : matmul(b, lora.a)) + weight;
}

}  // namespace spool::detail

namespace spool::nn {
namespace {

using detail::LoraSite;

constexpr std::string_view peft_prefix = "base_model.model";

bool lies_under_pattern(const std::string& path, const std::string& pattern) {
    return detail::lies_under(path, pattern) || fnmatch(pattern.c_str(), path.c_str(), 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), path.c_str(), 0) == 0;
}

/// A model's adapters as a module of their own, with PEFT's names.
class Adapters : public Module {
public:
    Adapters(std::string_view caller, const Module& model) : sites_(detail::lora_sites_in(model)) {
        std::erase_if(sites_, [](const LoraSite& site) { return !site.lora->a.defined(); });
        if (sites_.empty()) detail::fail(caller, ": this ", model.kind(), " has no adapters; add_lora adds them");
    }

    [[nodiscard]] std::string kind() const override { return "model's adapters"; }
    void members(Members& add) override {
        for (const LoraSite& site : sites_) {
            add.verbatim(detail::joined_path(peft_prefix, site.path) + ".lora_A.weight", site.lora->a);
            add.verbatim(detail::joined_path(peft_prefix, site.path) + ".lora_B.weight", site.lora->b);
        }
    }
    [[nodiscard]] const std::vector<LoraSite>& sites() const { return sites_; }

private:
    std::vector<LoraSite> sites_;
};

}  // namespace

void add_lora(Module& model, const LoraOptions& options) {
    const std::int64_t rank = detail::require_positive("add_lora", "rank", options.rank);
    const double scale = detail::require_positive("add_lora", "alpha", options.alpha) / static_cast<double>(rank);
    detail::require_fraction("add_lora", "dropout", options.dropout);
    const std::vector<LoraSite> sites = detail::lora_sites_in(model);
    std::set<const LoraAdapter*> chosen;
    for (const std::string& pattern : options.paths.empty() ? std::vector<std::string>(1) : options.paths) {
        bool matches = false;
        for (const auto& [path, weight, lora, is_transposed, takes_dropout] : sites) {
            if (!lies_under_pattern(path, pattern)) continue;
            if (lora->a.defined()) detail::fail("add_lora: the Linear at \"", path, "\" has an adapter already");
            if (options.dropout > 0 && !takes_dropout) detail::fail("add_lora: an imported model takes no dropout");
            chosen.insert(lora);
            matches = true;
        }
        if (!matches) {
            detail::fail("add_lora: no Linear in this ", model.kind(), " lies at or under \"", pattern,
                         "\"; a name at any depth is written as \"*.name\"");
        }
    }

    std::vector<std::pair<LoraAdapter*, LoraAdapter>> made;
    ParameterRegistry earlier;
    for (const auto& [path, weight, lora, is_transposed, takes_dropout] : sites) {
        earlier.add(path + ".a", lora->a);
        earlier.add(path + ".b", lora->b);
        if (chosen.erase(lora) == 0) continue;
        const std::int64_t in = weight->size(is_transposed ? 0 : 1), out = weight->size(is_transposed ? 1 : 0);
        LoraAdapter adapter{detail::fan_in_uniform({rank, in}, in), Parameter(zeros({out, rank})), scale,
                            options.dropout};
        for (const Parameter& factor : {adapter.a, adapter.b}) factor.convert_to(detail::wider(weight->dtype()));
        made.emplace_back(lora, std::move(adapter));
    }
    for (const auto& [name, parameter] : model.parameters()) {
        if (!earlier.contains(parameter)) parameter.freeze();
    }
    for (auto& [lora, adapter] : made) *lora = std::move(adapter);
    model.walk([](const LayerPath& /*path*/, Module& module) { ++detail::ModuleAccess::switches(module)->changes; });
}

void merge_lora(Module& model) {
    const Adapters adapters("merge_lora", model);
    model.walk([](const LayerPath& path, Module& module) {
        if (const auto* layer = dynamic_cast<Linear*>(&module);
            layer && layer->lora.a.defined() && layer->is_normalized())
            detail::fail("merge_lora: the Linear at \"", path, "\" has a norm; call its remove_norm first");
    });
    const NoGrad no_grad;
    std::map<Parameter*, Tensor> merged;
    for (const LoraSite& site : adapters.sites())
        merged[site.weight] = detail::with_adapter(*site.weight, *site.lora, site.is_transposed);
    // Whoever else holds a slot, in this module or outside it, has no adapter's product to add.
    for (const auto& [weight, value] : merged) detail::replace_untied(*weight, value);
    for (const LoraSite& site : adapters.sites()) *site.lora = {};
}

NamedTensors lora_state(const Module& model) { return Adapters("lora_state", model).state(); }

void load_lora_state(Module& model, const NamedTensors& state) { Adapters("load_lora_state", model).load_state(state); }

}  // namespace spool::nn

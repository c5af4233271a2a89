#include <spool/nn/copy.hpp>
#include <spool/nn/dense.hpp>
#include <typeinfo>

#include "tree.hpp"

namespace spool::detail {

Parameter in_new_slot(const Parameter& original) {
    const Replace<bool> keeps_values(skips_init, false);
    const Slot& slot = ParameterAccess::slot(original);
    Parameter copy = slot.kind == SlotKind::buffer  ? Parameter::buffer(original)
                     : slot.kind == SlotKind::fixed ? Parameter::fixed(original)
                                                    : Parameter(original.value());
    if (!original.trainable()) copy.freeze();
    ParameterAccess::slot(copy).keeps_type = slot.keeps_type;
    return copy;
}

void replace_untied(Parameter& parameter, const Tensor& value) {
    if (ParameterAccess::slot(parameter).claim.use_count() > 1) parameter = in_new_slot(parameter);
    replace_value(parameter, value);
}

std::unique_ptr<nn::Module> rebuild(const nn::Module& original) {
    const auto& build = ModuleAccess::rebuild(original);
    const Generator before = default_generator();
    std::unique_ptr<nn::Module> blank = build ? build(original) : nullptr;
    default_generator() = before;
    const nn::Module* const built = blank.get();
    if (!built || typeid(*built) != typeid(original)) {
        fail("deep_copy: cannot build another ", original.kind(),
             "; pass a newly built model as the second argument, or call built_from in its constructor");
    }
    return blank;
}

void copy_members(const nn::Module& original, nn::Module& blank) {
    const auto from = flatten_tree(original);
    // No constructor makes adapters or norms, so the blank borrows them until it gets its copies.
    std::map<std::string, nn::LoraAdapter> adapters;
    for (const LoraSite& site : lora_sites_in(original)) adapters[site.path] = *site.lora;
    for (const LoraSite& site : lora_sites_in(blank)) *site.lora = adapters[site.path];
    for (const TreeEntry& entry : from) {
        auto* const layer = dynamic_cast<nn::Normalizable*>(entry.module);
        if (!layer || !layer->is_normalized()) continue;
        ModuleAccess::norm(blank.at<nn::Normalizable>(entry.path)) = ModuleAccess::norm(*layer);
    }
    const auto to = flatten_tree(blank);
    for (std::size_t i = 0; i < std::max(from.size(), to.size()); ++i) {
        const bool both = i < from.size() && i < to.size();
        if (both && from[i].path == to[i].path && !from[i].module == !to[i].module) continue;
        fail("deep_copy: the two trees differ at \"", (i < from.size() ? from : to)[i].path, "\"");
    }
    std::map<const Slot*, Parameter> copies;
    for (std::size_t i = 0; i < from.size(); ++i) {
        if (from[i].module) {
            ModuleAccess::training(*to[i].module) = ModuleAccess::training(*from[i].module);
        } else {
            const Parameter& source = *from[i].parameter;
            *to[i].parameter = copies.try_emplace(&ParameterAccess::slot(source), in_new_slot(source)).first->second;
        }
    }
}

}  // namespace spool::detail

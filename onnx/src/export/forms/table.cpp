#include <spool/detail/locks.hpp>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

const std::map<std::string_view, Form>& own_forms() {
    static const auto forms = [] {
        std::map<std::string_view, Form> all;
        for (const auto family : {elementwise_forms, activation_forms, reduction_forms, shape_forms, indexing_forms,
                                  window_forms, normalization_forms, sequence_forms, loss_forms, resampling_forms}) {
            for (NamedForm& named : family()) all.emplace(named.op, std::move(named.form));
        }
        return all;
    }();
    return forms;
}

bool calls_public_ops_only(std::string_view op) {
    static const std::set<std::string_view> names{"masked_fill",  "glu",   "softmin",          "normalize",    "outer",
                                                  "split_evenly", "chunk", "rotary_embedding", "embedding_bag"};
    return names.contains(op);
}

std::map<std::string, io::OnnxForm, std::less<>>& users_forms() {
    static std::map<std::string, io::OnnxForm, std::less<>> forms;
    return forms;
}

Form users_form(std::string_view op) {
    const std::scoped_lock lock(lock_for(&users_forms()));
    const auto found = users_forms().find(op);
    return found == users_forms().end() ? Form() : Form(found->second);
}

}  // namespace

Form form_of(std::string_view op) {
    if (Form form = users_form(op)) return form;
    return own_forms().contains(op) ? own_forms().at(op) : Form();
}

bool is_composed(std::string_view op) { return calls_public_ops_only(op) && !users_form(op); }

bool is_built_in(std::string_view op) {
    return (own_forms().contains(op) || calls_public_ops_only(op)) && !users_form(op);
}

}  // namespace spool::detail::onnx_export

void spool::io::register_onnx_form(const std::string& op, OnnxForm form) {
    if (!form) detail::fail("register_onnx_form: the form for ", op, " is empty");
    auto& forms = detail::onnx_export::users_forms();
    const std::scoped_lock lock(detail::lock_for(&forms));
    forms[op].swap(form);  // The earlier one ends outside the lock.
}

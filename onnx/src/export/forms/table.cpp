
#include <spool/detail/parallel.hpp>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

const std::map<const Definition*, Form>& own_forms() {
    static const auto forms = [] {
        std::map<const Definition*, Form> all{{&dft_op, fourier_form}};
        for (const auto family : {elementwise_forms, activation_forms, reduction_forms, shape_forms, indexing_forms,
                                  window_forms, normalization_forms, sequence_forms, loss_forms, resampling_forms}) {
            for (OpAndForm& named : family()) all.emplace(named.op, std::move(named.form));
        }
        return all;
    }();
    return forms;
}

std::map<std::string, io::OnnxForm, std::less<>>& users_forms() {
    static std::map<std::string, io::OnnxForm, std::less<>> forms;
    return forms;
}

}  // namespace

Form users_form(std::string_view op) {
    const std::scoped_lock lock(lock_for(&users_forms()));
    const auto found = users_forms().find(op);
    return found == users_forms().end() ? Form() : Form(found->second);
}

Form own_form(const Definition* op) { return own_forms().contains(op) ? own_forms().at(op) : Form(); }

}  // namespace spool::detail::onnx_export

void spool::io::register_onnx_form(const std::string& op, OnnxForm form) {
    if (!form) detail::fail("register_onnx_form: the form for ", op, " is empty");
    auto& forms = detail::onnx_export::users_forms();
    const std::scoped_lock lock(detail::lock_for(&forms));
    forms[op].swap(form);  // The earlier one ends outside the lock.
}

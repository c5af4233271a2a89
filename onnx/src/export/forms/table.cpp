#include <spool/detail/parallel.hpp>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

/// The ops that ONNX has under another name.
Family renamed_forms() {
    const std::pair<const Definition&, const char*> names[]{
        {add_op, "Add"},           {sub_op, "Sub"},          {mul_op, "Mul"},
        {div_op, "Div"},           {neg_op, "Neg"},          {abs_op, "Abs"},
        {sign_op, "Sign"},         {sqrt_op, "Sqrt"},        {reciprocal_op, "Reciprocal"},
        {exp_op, "Exp"},           {log_op, "Log"},          {erf_op, "Erf"},
        {sigmoid_op, "Sigmoid"},   {logistic_op, "Sigmoid"}, {relu_op, "Relu"},
        {sin_op, "Sin"},           {tan_op, "Tan"},          {asin_op, "Asin"},
        {acos_op, "Acos"},         {atan_op, "Atan"},        {sinh_op, "Sinh"},
        {cosh_op, "Cosh"},         {tanh_op, "Tanh"},        {asinh_op, "Asinh"},
        {acosh_op, "Acosh"},       {atanh_op, "Atanh"},      {selu_op, "Selu"},
        {softsign_op, "Softsign"}, {det_op, "Det"},          {matmul_op, "MatMul"},
        {dot_op, "MatMul"}};
    Family family;
    for (const auto& [op, op_type] : names)
        family.emplace_back(op, [type = op_type](Call& c) { return node(type, {c[0], c[1]}); });
    return family;
}

Names written_by(const std::function<Exprs(Call&)>& form, Call& call) {
    Names names;
    for (const Expr& result : form(call))
        names.push_back((names.empty() ? result.to(call.result_type()) : result).name);
    return names;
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

Form own_form(const Definition* op) {
    static const auto forms = [] {
        std::map<const Definition*, Form> all;
        for (const auto family :
             {renamed_forms, elementwise_forms, activation_forms, reduction_forms, shape_forms, indexing_forms,
              window_forms, normalization_forms, sequence_forms, loss_forms, resampling_forms}) {
            for (OpAndForm& named : family()) all[named.op] = std::bind_front(written_by, std::move(named.form));
        }
        return all;
    }();
    return forms.contains(op) ? forms.at(op) : Form();
}

}  // namespace spool::detail::onnx_export

void spool::io::register_onnx_form(const std::string& op, OnnxForm form) {
    if (!form) detail::fail("register_onnx_form: the form for ", op, " is empty");
    auto& forms = detail::onnx_export::users_forms();
    const std::scoped_lock lock(detail::lock_for(&forms));
    forms[op].swap(form);  // The earlier one ends outside the lock.
}

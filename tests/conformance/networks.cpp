// Activations, special functions, softmax, normalization, attention and losses.
#include "cases.hpp"

namespace spool::conformance {
namespace {

Reduction reduction(A a) {
    static const std::map<std::string, Reduction> by_name{{"none", Reduction::none},
                                                          {"mean", Reduction::mean},
                                                          {"sum", Reduction::sum},
                                                          {"batchmean", Reduction::batchmean}};
    return by_name.at(a.text("reduction", "mean"));
}

Parameter statistic(A a, const std::string& name) {
    return a.has(name) ? Parameter::buffer(a.tensor(name)) : Parameter();
}

const Family activations({
    {"gelu",
     [](A a) {
         return gelu(a.tensor(), a.text("approximate") == "tanh" ? GeluApproximation::tanh : GeluApproximation::none);
     }},
    {"silu", [](A a) { return silu(a.tensor()); }},
    {"mish", [](A a) { return mish(a.tensor()); }},
    {"leaky_relu", [](A a) { return leaky_relu(a.tensor(), a.real("negative_slope", 0.01)); }},
    {"prelu", [](A a) { return prelu(a.tensor(), a.tensor("weight")); }},
    {"elu", [](A a) { return elu(a.tensor(), a.real("alpha", 1)); }},
    {"celu", [](A a) { return celu(a.tensor(), a.real("alpha", 1)); }},
    {"selu", [](A a) { return selu(a.tensor()); }},
    {"softplus", [](A a) { return softplus(a.tensor(), a.real("beta", 1), a.real("threshold", 20)); }},
    {"logsigmoid", [](A a) { return log_sigmoid(a.tensor()); }},
    {"softsign", [](A a) { return softsign(a.tensor()); }},
    {"hardtanh", [](A a) { return hardtanh(a.tensor(), a.real("min_val", -1), a.real("max_val", 1)); }},
    {"relu6", [](A a) { return relu6(a.tensor()); }},
    {"hardsigmoid", [](A a) { return hardsigmoid(a.tensor()); }},
    {"hardswish", [](A a) { return hardswish(a.tensor()); }},
    {"threshold", [](A a) { return threshold(a.tensor(), a.real("threshold", 0), a.real("value", 0)); }},
    {"hardshrink", [](A a) { return hardshrink(a.tensor(), a.real("lambd", 0.5)); }},
    {"softshrink", [](A a) { return softshrink(a.tensor(), a.real("lambd", 0.5)); }},
    {"tanhshrink", [](A a) { return tanhshrink(a.tensor()); }},
    {"glu", [](A a) { return glu(a.tensor(), a.integer("dim", -1)); }},
    {"softmax", [](A a) { return softmax(a.tensor(), a.integer("dim")); }},
    {"log_softmax", [](A a) { return log_softmax(a.tensor(), a.integer("dim")); }},
    {"softmin", [](A a) { return softmin(a.tensor(), a.integer("dim")); }},
});

const Family special({
    {"erf", [](A a) { return erf(a.tensor()); }},
    {"erfc", [](A a) { return erfc(a.tensor()); }},
    {"erfinv", [](A a) { return erfinv(a.tensor()); }},
    {"ndtr", [](A a) { return ndtr(a.tensor()); }},
    {"lgamma", [](A a) { return lgamma(a.tensor()); }},
    {"digamma", [](A a) { return digamma(a.tensor()); }},
    {"polygamma", [](A a) { return polygamma(a.integer("n"), a.tensor()); }},
    {"logit", [](A a) { return logit(a.tensor(), a.optional<double>("eps")); }},
    {"xlogy", [](A a) { return xlogy(a.operand("input"), a.operand("other")); }},
});

const Family normalization({
    {"layer_norm",
     [](A a) {
         return layer_norm(a.tensor(), a.dims("normalized_shape"), a.tensor("weight"), a.tensor("bias"),
                           a.real("eps", 1e-5));
     }},
    {"rms_norm",
     [](A a) {
         return rms_norm(a.tensor(), a.dims("normalized_shape"), a.tensor("weight"), a.optional<double>("eps"));
     }},
    {"group_norm",
     [](A a) {
         return group_norm(a.tensor(), a.integer("num_groups"), a.tensor("weight"), a.tensor("bias"),
                           a.real("eps", 1e-5));
     }},
    {"batch_norm",
     [](A a) {
         return batch_norm(a.tensor(), statistic(a, "running_mean"), statistic(a, "running_var"), a.tensor("weight"),
                           a.tensor("bias"), {a.flag("training"), a.real("momentum", 0.1), a.real("eps", 1e-5)});
     }},
    {"instance_norm",
     [](A a) {
         return instance_norm(a.tensor(), statistic(a, "running_mean"), statistic(a, "running_var"), a.tensor("weight"),
                              a.tensor("bias"),
                              {a.flag("use_input_stats", true), a.real("momentum", 0.1), a.real("eps", 1e-5)});
     }},
    {"normalize", [](A a) { return normalize(a.tensor(), {a.real("p", 2), a.dims("dim", 1), a.real("eps", 1e-12)}); }},
    {"cosine_similarity",
     [](A a) { return cosine_similarity(a.tensor(), a.tensor("other"), a.integer("dim", 1), a.real("eps", 1e-8)); }},
    {"scaled_dot_product_attention",
     [](A a) {
         return scaled_dot_product_attention(a.tensor(), a.tensor("key"), a.tensor("value"),
                                             {.attn_mask = a.tensor("attn_mask"),
                                              .dropout_p = a.real("dropout_p", 0),
                                              .is_causal = a.flag("is_causal"),
                                              .scale = a.optional<double>("scale"),
                                              .enable_gqa = a.flag("enable_gqa")});
     }},
});

const Family losses({
    {"mse_loss", [](A a) { return mse_loss(a.tensor(), a.tensor("target"), {reduction(a)}); }},
    {"l1_loss", [](A a) { return l1_loss(a.tensor(), a.tensor("target"), {reduction(a)}); }},
    {"huber_loss", [](A a) { return huber_loss(a.tensor(), a.tensor("target"), {reduction(a), a.real("delta", 1)}); }},
    {"smooth_l1_loss",
     [](A a) { return smooth_l1_loss(a.tensor(), a.tensor("target"), {reduction(a), a.real("beta", 1)}); }},
    {"cross_entropy",
     [](A a) {
         return cross_entropy(
             a.tensor(), a.tensor("target"),
             {a.tensor("weight"), a.integer("ignore_index", -100), reduction(a), a.real("label_smoothing", 0)});
     }},
    {"nll_loss",
     [](A a) {
         return nll_loss(a.tensor(), a.tensor("target"),
                         {a.tensor("weight"), a.integer("ignore_index", -100), reduction(a)});
     }},
    {"binary_cross_entropy",
     [](A a) { return binary_cross_entropy(a.tensor(), a.tensor("target"), {a.tensor("weight"), reduction(a)}); }},
    {"binary_cross_entropy_with_logits",
     [](A a) {
         return binary_cross_entropy_with_logits(a.tensor(), a.tensor("target"),
                                                 {a.tensor("weight"), reduction(a), a.tensor("pos_weight")});
     }},
    {"kl_div", [](A a) { return kl_div(a.tensor(), a.tensor("target"), {reduction(a), a.flag("log_target")}); }},
});

}  // namespace
}  // namespace spool::conformance

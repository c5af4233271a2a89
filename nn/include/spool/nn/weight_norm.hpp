// The base of `Linear`, `Conv` and `ConvTranspose`, which can compute with a normalized form of their weight.
#pragma once

#include <optional>
#include <spool/nn/module.hpp>

namespace spool::nn {

/// A layer that can have one of two norms. Its state then has the names of `torch.nn.utils`, such as `weight_g`.
class Normalizable : public detail::Affine {
public:
    /// Learns a length for each entry of the weight along `dim`, or with no `dim` one for the whole.
    void add_weight_norm(std::optional<std::int64_t> dim = 0);
    /// Divides the weight by its greatest singular value. Each call in training mode improves the estimate of that.
    void add_spectral_norm(std::int64_t n_power_iterations = 1);
    /// Drops the norm, and puts the normalized weight into `weight`.
    void remove_norm();
    /// Whether it has a norm.
    [[nodiscard]] bool is_normalized() const { return norm_.lengths.defined() || norm_.left.defined(); }
    void members(Members& add) override;

protected:
    /// What `forward` computes with.
    Tensor current_weight() {
        if (!norm_.compute) return weight;
        return (this->*norm_.compute)(norm_.iterations > 0 && is_training() ? norm_.iterations : 0);
    }

    std::int64_t output_dim_ = 0;  ///< The weight's dimension that counts the outputs.

private:
    friend struct detail::ModuleAccess;

    Tensor normalized(std::int64_t iterations);

    struct Norm {
        Parameter lengths{}, left{}, right{};  // Weight norm has the first, and spectral norm the singular vectors.
        std::int64_t iterations = 0;
        Tensor (Normalizable::*compute)(std::int64_t) = nullptr;  // So a program without norms links none of their ops.
    } norm_;
};

}  // namespace spool::nn

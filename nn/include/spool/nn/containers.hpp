// Modules that hold others under their positions, and a layer made of a function.
//
//     nn::Sequential net{nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 10)};
#pragma once

#include <concepts>
#include <deque>
#include <functional>
#include <memory>
#include <ranges>
#include <spool/nn/module.hpp>
#include <vector>

namespace spool::detail {
/// `position` from the front. A negative one counts from the end.
std::size_t checked_position(const nn::Module& list, std::int64_t position, std::size_t size);
}  // namespace spool::detail

namespace spool::nn {

/// Calls its layers in turn. `Sequential{Sequential{...}}` is a move; `push_back` nests.
class Sequential : public Layer {
public:
    Sequential();
    template <std::derived_from<Layer>... Layers>
    explicit Sequential(Layers... layers) : Sequential() {
        (push_back(std::move(layers)), ...);
    }

    /// Returns the layer in its new place, where it stays.
    template <std::derived_from<Layer> Kind>
    Kind& push_back(Kind layer) {
        return static_cast<Kind&>(push_back(std::unique_ptr<Layer>(new Kind(std::move(layer)))));
    }
    Layer& push_back(std::unique_ptr<Layer> layer);
    /// Takes the last layer out, say to put a new head in its place.
    std::unique_ptr<Layer> pop_back();

    /// The number of layers.
    [[nodiscard]] std::size_t size() const { return layers_.size(); }
    /// A layer. A negative position counts from the end.
    Layer& operator[](std::int64_t position);

    void members(Members& add) override;
    Tensor forward(const Tensor& x) override;

private:
    std::vector<std::unique_ptr<Layer>> layers_;
};

/// Modules of one kind, which their owner calls as it likes.
template <std::derived_from<Module> Kind>
class ModuleList : public Module {
public:
    ModuleList() = default;
    /// `count` modules, each built from the same arguments.
    template <class... Arguments>
    explicit ModuleList(std::int64_t count, const Arguments&... arguments) {
        for (std::int64_t i = 0; i < count; ++i) modules_.emplace_back(arguments...);
    }

    /// Returns the module in its new place, where it stays.
    Kind& push_back(Kind module) { return modules_.emplace_back(std::move(module)); }
    /// The number of modules.
    [[nodiscard]] std::size_t size() const { return modules_.size(); }
    /// A module. A negative position counts from the end.
    Kind& operator[](std::int64_t position) { return modules_[detail::checked_position(*this, position, size())]; }
    /// The first module.
    auto begin() { return modules_.begin(); }
    /// One past the last module.
    auto end() { return modules_.end(); }

    [[nodiscard]] std::string kind() const override { return "ModuleList"; }
    void members(Members& add) override {
        for (std::size_t i = 0; i < size(); ++i) add(std::to_string(i), modules_[i]);
    }

private:
    std::deque<Kind> modules_;
};

/// Any function as a layer without parameters.
class Lambda : public Layer {
public:
    explicit Lambda(std::function<Tensor(const Tensor&)> function);
    Tensor forward(const Tensor& x) override { return function_(x); }

protected:
    /// For a layer that is constructed from `arguments`, and calls `op(x, arguments...)`. `self` only gives its type.
    template <class Self, class Op, class... Arguments>
    Lambda([[maybe_unused]] const Self* self, Op op, const Arguments&... arguments)
        : function_([=](const Tensor& x) { return op(x, arguments...); }) {
        built_from<Self>(arguments...);
    }

private:
    std::function<Tensor(const Tensor&)> function_;
};

}  // namespace spool::nn

// `compile` records a function of tensors once, and then replays it as one op, with its elementwise work fused into
// loops of machine code. The backward pass is compiled with it. docs/compile.md says what the function may capture.
//
//     const auto loss = compile([&](const Tensor& x, const Tensor& y) { return mse_loss(net(x), y); });
//     loss(x, y).backward();
#pragma once

#include <functional>
#include <memory>
#include <spool/compile_options.hpp>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {

namespace detail {

/// The recorded programs of one function.
class CompiledCalls {
public:
    using Body = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

    explicit CompiledCalls(const CompileOptions& options);

    /// What has become of the calls so far.
    [[nodiscard]] CompileReport report() const;
    /// The latest recording as it is replayed, with a line for each kernel and each fused loop.
    [[nodiscard]] std::string program() const;

protected:
    [[nodiscard]] std::vector<Tensor> call(const Body& body, const std::vector<Tensor>& arguments) const;

private:
    struct State;
    std::shared_ptr<State> state_;
};

template <class>
using AsTensor = const Tensor&;

}  // namespace detail

/// What `compile` gives. Copies share the function and its recordings, and any number of threads may call one.
template <class Function>
class Compiled : public detail::CompiledCalls {
public:
    /// The same as `compile(function, options)`.
    Compiled(Function function, const CompileOptions& options)
        : CompiledCalls(options), function_(std::make_shared<Function>(std::move(function))) {}

    /// Calls a function that takes its tensors one by one.
    template <std::convertible_to<const Tensor&>... Arguments>
        requires std::invocable<Function&, detail::AsTensor<Arguments>...>
    auto operator()(const Arguments&... arguments) const {
        return [&]<std::size_t... i>(std::index_sequence<i...>) {
            return run([this]([[maybe_unused]] const std::vector<Tensor>& in) { return (*function_)(in[i]...); },
                       {static_cast<const Tensor&>(arguments)...});
        }(std::index_sequence_for<Arguments...>());
    }

    /// Calls a function that takes a list of tensors, such as a `training::Batch`.
    template <std::derived_from<std::vector<Tensor>> List = std::vector<Tensor>>
        requires std::invocable<Function&, const List&>
    auto operator()(const List& arguments) const {
        return run([this](const List& in) { return (*function_)(in); }, arguments);
    }

private:
    template <class Body>
    auto run(const Body& body, const std::vector<Tensor>& arguments) const {
        if constexpr (std::convertible_to<decltype(body(arguments)), Tensor>) {
            return std::move(
                call([&](const std::vector<Tensor>& in) { return std::vector<Tensor>{body(in)}; }, arguments)[0]);
        } else {
            return call(body, arguments);
        }
    }

    std::shared_ptr<Function> function_;
};

/// Gives a function with the same results and gradients as `function`, up to rounding, that is faster once it has been
/// called a few times. `function` takes tensors or one list of them, and gives a tensor or a `std::vector` of them.
template <class Function>
Compiled<Function> compile(Function function, const CompileOptions& options = {}) {
    return {std::move(function), options};
}

}  // namespace spool

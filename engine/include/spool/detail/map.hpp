// The elementwise loop. It broadcasts, unpacks strided inputs and spreads the work over threads, so that a kernel
// only ever sees plain arrays. Nothing here records.
#pragma once

#include <initializer_list>
#include <spool/detail/visit.hpp>
#include <spool/tensor.hpp>
#include <type_traits>
#include <utility>

namespace spool::detail {

inline constexpr std::size_t max_map_inputs = 5;
inline constexpr std::size_t max_map_outputs = 3;

struct MapChunk {
    DType dtype;  ///< Of the first input.
    std::int64_t count;
    void* out[max_map_outputs];  ///< Each may be one of the inputs, or null if it is not wanted.
    const void* in[max_map_inputs];
    const void* context;
};

using MapKernel = void (*)(const MapChunk&);

struct MapInput {
    /// An input that is left out reads as the first.
    MapInput() = default;
    MapInput(const Tensor& input) : tensor(&input) {}

    const Tensor* tensor = nullptr;
    Tensor* donor = nullptr;
};

/// Lets the result take over the buffer of `x`, if nothing shares it. `x` may then keep only its place on the tape,
/// so this is for inputs that no derivative saves.
inline MapInput reuse(Tensor& x, bool allowed = true) {
    MapInput input(x);
    if (allowed) input.donor = &x;
    return input;
}

/// The inputs must broadcast together: an op checks that first, to have its own name in the message.
Tensor map(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs, const void* context = nullptr);

struct MapOutput {
    bool wanted = true;
    /// If set, the result is summed over the dimensions along which this would broadcast.
    const Shape* summed_to = nullptr;
    Tensor value{};
};

/// The same for a kernel with several results. A large one that is summed is never written out whole.
void map(MapKernel kernel, DType result, std::span<const MapInput> inputs, std::span<MapOutput> outputs,
         const void* context = nullptr);

/// Applies `function(In...)` to each element.
template <class Out, class... In, class Function>
Tensor map_as(const Function& function, std::initializer_list<MapInput> inputs) {
    const MapKernel kernel = [](const MapChunk& shared) {
        const MapChunk chunk = shared;  // A local copy cannot alias the output, so the loop vectorizes.
        const Function apply = *static_cast<const Function*>(chunk.context);
        [&]<std::size_t... k>(std::index_sequence<k...>) {
            for (std::int64_t i = 0; i < chunk.count; ++i) {
                static_cast<Out*>(chunk.out[0])[i] = static_cast<Out>(apply(static_cast<const In*>(chunk.in[k])[i]...));
            }
        }(std::index_sequence_for<In...>{});
    };
    return map(kernel, dtype_of<Out>, inputs, &function);
}

template <class T, class>
using Repeat = T;

/// Applies a generic lambda to inputs that all hold `T`. The result holds `T` too, or booleans if the lambda gives
/// them.
template <class T, class Function, class... Inputs>
Tensor map_same(const Function& function, const Inputs&... inputs) {
    using Result = std::invoke_result_t<Function, Repeat<T, Inputs>...>;
    using Out = std::conditional_t<std::is_same_v<Result, bool>, bool, T>;
    return map_as<Out, Repeat<T, Inputs>...>(function, {inputs...});
}

/// For inputs of one floating type: `map_floats([](auto v) { return std::acos(v); }, x)`.
template <class Function, class... Rest>
Tensor map_floats(const Function& function, MapInput first, const Rest&... rest) {
    return visit_float(first.tensor->dtype(), [&]<class T>(T) { return map_same<T>(function, first, rest...); });
}

/// For inputs of one type, whichever it is.
template <class Function, class... Rest>
Tensor map_any(const Function& function, MapInput first, const Rest&... rest) {
    return visit(first.tensor->dtype(), [&]<class T>(T) { return map_same<T>(function, first, rest...); });
}

/// Integers as unsigned, so that overflow wraps as in PyTorch and is not undefined.
template <class T>
constexpr auto wrapping(T value) {
    if constexpr (std::is_integral_v<T>) {
        return static_cast<std::uint64_t>(value);
    } else {
        return value;
    }
}

}  // namespace spool::detail

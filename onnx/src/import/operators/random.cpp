// Random draws, from the thread's generator.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

enum class Draw : std::uint8_t { normal, uniform };

/// In the shape of the input if it is `Like`, and otherwise in that of the attribute.
template <Draw Kind, bool Like>
Values random_values(const Call& call) {
    const Shape shape = Like ? call[0].shape() : Shape(call.integers("shape"));
    const io::OnnxType type = call.type("dtype", Like ? call.type(0) : io::OnnxType::f32);
    const DType dtype = Like && !call.has("dtype") ? call[0].dtype() : holder_of(type);
    if (Kind == Draw::normal)
        return {computed_as(normal(shape, call.real("mean", 0), call.real("scale", 1), dtype), type)};
    return {computed_as(uniform(shape, call.real("low", 0), call.real("high", 1), dtype), type)};
}

Values coin_flips(const Call& call) {
    const Tensor flips = bernoulli(call[0]);
    return {call.has("dtype") ? converted(flips, numbered_type(call.integer("dtype"))) : moved_as(flips, call.type(0))};
}

Values class_draws(const Call& call) {
    if (call[0].dim() != 2) fail<ShapeError>("needs [batch, classes], not ", call[0].shape());
    const Tensor classes = multinomial(softmax(call[0].detach(), 1), call.integer("sample_size", 1), true);
    return {converted(classes, call.type("dtype", io::OnnxType::i32))};
}

}  // namespace

Family random_family() {
    return {
        {"RandomNormal", {}, random_values<Draw::normal, false>},
        {"RandomNormalLike", {no_grad}, random_values<Draw::normal, true>},
        {"RandomUniform", {}, random_values<Draw::uniform, false>},
        {"RandomUniformLike", {no_grad}, random_values<Draw::uniform, true>},
        {"Bernoulli", {no_grad}, coin_flips},
        {"Multinomial", {no_grad}, class_draws},
    };
}

}  // namespace spool::detail::onnx_operators

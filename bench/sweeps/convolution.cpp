// Spool's side of the convolution sweep. convolution.py runs it beside libtorch's.
#include <cmath>
#include <memory>
#include <spool/ops.hpp>

#include "convolution_cases.hpp"

using namespace spool;

namespace {

sweep::Passes prepare(const sweep::Case& c, const sweep::Settings& settings) {
    set_num_threads(settings.threads);
    if (!settings.variant.empty()) set_instruction_set(std::string(settings.variant));
    const auto filled = [&](const std::vector<std::int64_t>& shape) {
        return tensor(sweep::numbers(shape), shape).to(settings.f64 ? DType::f64 : DType::f32);
    };
    const std::vector<Tensor> inputs{variable(filled(c.input())), variable(filled(c.weight())),
                                     variable(filled({c.out_channels}))};
    const ConvOptions options{.stride = c.stride, .padding = c.padding(), .groups = c.groups};
    const Tensor seed = filled(c.output());
    const auto output = std::make_shared<Tensor>();
    const auto gradients = std::make_shared<std::vector<Tensor>>();
    return {.forward = [=] { *output = conv2d(inputs[0], inputs[1], inputs[2], options); },
            .backward = [=] { *gradients = grad(*output, inputs, {.seeds = {seed}}); },
            .checksum =
                [=] {
                    const auto length = [](const Tensor& x) { return std::sqrt(sum(square(x)).item()); };
                    double total = length(*output);
                    for (const Tensor& gradient : *gradients) total += length(gradient);
                    return total;
                }};
}

}  // namespace

int main(int argc, char** argv) { return sweep::run(argc, argv, prepare); }

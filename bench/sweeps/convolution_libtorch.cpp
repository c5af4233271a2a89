// libtorch's side of the convolution sweep. convolution.py builds and runs it.
#include <ATen/Parallel.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/autograd.h>

#include <memory>

#include "convolution_cases.hpp"

using at::Tensor;

namespace {

sweep::Passes prepare(const sweep::Case& c, const sweep::Settings& settings) {
    at::set_num_threads(settings.threads);
    const auto filled = [&](const std::vector<std::int64_t>& shape) {
        const Tensor x = at::tensor(sweep::numbers(shape)).view(shape).to(settings.f64 ? at::kDouble : at::kFloat);
        return x.dim() == 4 && settings.variant == "channels_last" ? x.contiguous(at::MemoryFormat::ChannelsLast) : x;
    };
    const std::vector<Tensor> inputs{filled(c.input()).requires_grad_(), filled(c.weight()).requires_grad_(),
                                     filled({c.out_channels}).requires_grad_()};
    const Tensor seed = filled(c.output());
    const auto output = std::make_shared<Tensor>();
    const auto gradients = std::make_shared<std::vector<Tensor>>();
    return {
        .forward = [=] { *output = at::conv2d(inputs[0], inputs[1], inputs[2], c.stride, c.padding(), 1, c.groups); },
        .backward = [=] { *gradients = torch::autograd::grad({*output}, inputs, {seed}); },
        .checksum =
            [=] {
                const auto length = [](const Tensor& x) { return x.to(at::kDouble).norm().item<double>(); };
                double total = length(*output);
                for (const Tensor& gradient : *gradients) total += length(gradient);
                return total;
            }};
}

}  // namespace

int main(int argc, char** argv) { return sweep::run(argc, argv, prepare); }

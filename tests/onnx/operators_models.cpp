// PyTorch's own exports, against the outputs and gradients that PyTorch computed at another batch size.
#include <spool/io/safetensors.hpp>
#include <spool/onnx/import.hpp>
#include <spool/onnx/inspect.hpp>

#include "support/checks.hpp"

namespace spool::testing {
namespace {

std::filesystem::path models() { return std::filesystem::path(SPOOL_REFERENCE_DIR) / "models"; }

// CTest runs it by name, where the files are.
TEST_CASE("PyTorch's exports give its outputs and gradients" * doctest::skip()) {
    for (const std::string name : {"encoder", "lstm", "residual"}) {
        INFO("model ", name);
        const NamedTensors expected = io::load_safetensors(models() / (name + ".expected.safetensors"));
        CHECK(io::validate_onnx(models() / (name + ".onnx")).valid);
        io::OnnxModel model = io::import_onnx(models() / (name + ".onnx"));
        const Tensor output = model(expected.at("input"));
        CHECK(close(output, expected.at("output"), 1e-5));

        sum(square(output)).backward();
        const NamedTensors gradients = expected.under("grad");
        CHECK_FALSE(gradients.empty());
        for (const std::string& weight : gradients.names()) {
            INFO("weight ", weight);
            CHECK(close(model.parameters().at(weight).grad(), gradients.at(weight), 1e-4));
        }

        model.to(DType::f64);
        const Tensor& input = expected.at("input");
        const Tensor wide = model(is_floating(input.dtype()) ? input.to(DType::f64) : input);
        CHECK(wide.dtype() == DType::f64);
        CHECK(close(wide, expected.at("output").to(DType::f64), 1e-5));
    }
}

}  // namespace
}  // namespace spool::testing

// Runs cases in the layout of ONNX's backend tests: `spool_onnx_conformance DIR`. Each folder in DIR has a model.onnx,
// and folders test_data_set_N with input_N.pb and output_N.pb.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <spool/onnx/import.hpp>
#include <spool/ops.hpp>
#include <sstream>
#include <stdexcept>

namespace {

namespace fs = std::filesystem;
using namespace spool;

template <class... Pieces>
[[noreturn]] void reject(const Pieces&... pieces) {
    std::ostringstream message;
    (message << ... << pieces);
    throw std::runtime_error(message.str());
}

std::vector<fs::path> folders_in(const fs::path& parent) {
    std::vector<fs::path> folders;
    for (const auto& entry : fs::directory_iterator(parent)) {
        if (entry.is_directory()) folders.push_back(entry.path());
    }
    std::ranges::sort(folders);
    return folders;
}

std::vector<Tensor> numbered_tensors(const fs::path& folder, const std::string& prefix) {
    std::vector<Tensor> tensors;
    const auto next = [&] { return folder / (prefix + std::to_string(tensors.size()) + ".pb"); };
    while (fs::exists(next())) tensors.push_back(io::load_onnx_tensor(next()));
    return tensors;
}

/// An f16 or bf16 result may also be off by two units in its last place, as the order of its roundings is free.
Tensor is_near(const Tensor& actual, const Tensor& expected, io::OnnxType type) {
    const Tensor close = isclose(actual, expected, {.rtol = 1e-3, .atol = 1e-7, .equal_nan = true});
    if (type != io::OnnxType::f16 && type != io::OnnxType::bf16) return close;
    const bool is_f16 = type == io::OnnxType::f16;
    const Tensor unit = pow(2, clamp(floor(log2(abs(expected))), is_f16 ? -14 : -126, 127) - (is_f16 ? 10 : 7));
    return logical_or(close, abs(actual - expected) <= 2 * unit);
}

void compare(std::size_t output, io::OnnxType type, const Tensor& actual, const Tensor& expected) {
    if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
        reject("output ", output, " is ", actual.dtype(), " ", actual.shape(), ", not ", expected.dtype(), " ",
               expected.shape());
    }
    const Tensor matches = is_floating(expected.dtype()) ? is_near(actual.to(DType::f64), expected.to(DType::f64), type)
                                                         : actual == expected;
    if (all(matches).item<bool>()) return;
    const auto first = argmin(matches.to(DType::u8)).item<std::int64_t>();
    reject("element ", first, " of output ", output, " is ", flatten(actual).at({first}), ", not ",
           flatten(expected).at({first}));
}

void run_case(const fs::path& folder) {
    const io::OnnxModel model = io::import_onnx(folder / "model.onnx");
    const std::vector<fs::path> data_sets = folders_in(folder);
    if (data_sets.empty()) reject("it has no data set");
    for (const fs::path& data : data_sets) {
        const std::vector<Tensor> actual = model.run(numbered_tensors(data, "input_"));
        const std::vector<Tensor> expected = numbered_tensors(data, "output_");
        if (actual.size() != expected.size()) reject("it gives ", actual.size(), " outputs, not ", expected.size());
        for (std::size_t i = 0; i < actual.size(); ++i) compare(i, model.outputs()[i].type, actual[i], expected[i]);
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2 || !fs::is_directory(argv[1])) {
        std::cerr << "usage: spool_onnx_conformance DIR\n";
        return 2;
    }
    int passed = 0;
    int failed = 0;
    for (const fs::path& folder : folders_in(argv[1])) {
        try {
            run_case(folder);
            ++passed;
        } catch (const std::exception& error) {
            std::cout << "FAILED " << folder.filename().string() << ": " << error.what() << '\n';
            ++failed;
        }
    }
    std::cout << passed << " passed, " << failed << " failed\n";
    return failed == 0 && passed > 0 ? 0 : 1;
}

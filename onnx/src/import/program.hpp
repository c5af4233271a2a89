// A graph made ready to run: its values numbered, and each node paired with what computes it.
#pragma once

#include <spool/onnx/import.hpp>

namespace spool::detail {

struct OnnxProgram {
    /// Values are numbered from 1, with the inputs first. Number 0 stands for an absent one.
    struct Step {
        io::OnnxNode node;
        io::OnnxHandler run;
        std::vector<std::size_t> inputs{};
        std::vector<std::size_t> outputs{};
        std::vector<std::size_t> last_uses{};
    };
    struct Initializer {
        std::string name;
        std::size_t value;
        Tensor first_values;
        bool is_buffer;
    };

    OnnxProgram(const std::string& source, io::OnnxGraph graph, const io::OnnxImportOptions& options);

    std::vector<io::OnnxValue> inputs;
    std::vector<io::OnnxValue> outputs;
    io::Metadata metadata;
    std::vector<io::OnnxChange> changes;

    std::vector<Tensor> constants;  ///< One for each value, undefined unless it is a constant initializer.
    std::vector<Initializer> slots;
    std::vector<Step> steps;
    std::vector<std::size_t> results;
};

}  // namespace spool::detail

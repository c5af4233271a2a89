#include <spool/onnx/import.hpp>

#include "import/program.hpp"

namespace spool::io {
namespace {

using namespace detail;

/// Any floating type will do for a floating input, so that a model can run after `to(DType::f64)`.
void check_input(const OnnxValue& declared, const Tensor& given) {
    if (!given.defined()) fail("OnnxModel: the input ", declared, " is an undefined tensor");
    const DType wanted = tensor_type(declared.type).value_or(given.dtype());
    bool fits = wanted == given.dtype() || (is_floating(wanted) && is_floating(given.dtype()));
    if (const auto& shape = declared.shape) {
        fits &= std::ranges::equal(*shape, given.shape(), [](const OnnxDim& dim, std::int64_t size) {
            return dim.size.value_or(size) == size;
        });
    }
    if (!fits) fail<ShapeError>("OnnxModel: the input ", declared, " cannot take ", given.dtype(), " ", given.shape());
}

}  // namespace

OnnxModel::OnnxModel(OnnxGraph graph, const OnnxImportOptions& options)
    : OnnxModel(std::make_shared<OnnxProgram>("OnnxModel", graph, options)) {}

OnnxModel::OnnxModel(const std::shared_ptr<OnnxProgram>& program)
    : program_(program), adapters_(program->slots.size()) {
    for (OnnxSlot& slot : program->slots) {
        Tensor& first = slot.first.values;  // Training would copy what the program kept.
        const Tensor values = first.defined() ? std::exchange(first, {}) : zeros({});
        slots_.push_back(slot.is_buffer ? Parameter::buffer(values) : Parameter(values));
    }
    built_from<OnnxModel>(program);
}

std::vector<Tensor> OnnxModel::run(const std::vector<Tensor>& inputs) const {
    const std::vector<OnnxValue>& declared = program_->signature.inputs;
    if (inputs.size() != declared.size()) fail("OnnxModel: takes ", declared.size(), " inputs, not ", inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) check_input(declared[i], inputs[i]);
    onnx_operators::Values values = program_->constants;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
        const OnnxSlot& slot = program_->slots[i];
        Tensor weight = slots_[i];
        if (adapters_[i].a.defined()) weight = detail::with_adapter(weight, adapters_[i], slot.is_transposed);
        values[slot.value] = {std::move(weight), slot.first.type};
    }
    return program_->run(std::move(values), inputs);
}

NamedTensors OnnxModel::run(const NamedTensors& inputs) const {
    for (const auto& [name, value] : inputs) {
        if (std::ranges::count(program_->signature.inputs, name, &OnnxValue::name) == 0)
            fail("OnnxModel: there is no input ", in_quotes(name));
    }
    std::vector<Tensor> ordered;
    for (const OnnxValue& input : program_->signature.inputs) {
        if (!inputs.contains(input.name)) fail("OnnxModel: the input ", input, " is missing");
        ordered.push_back(inputs.at(input.name));
    }
    const std::vector<Tensor> results = run(ordered);
    NamedTensors named;
    for (std::size_t i = 0; i < results.size(); ++i) named.set(outputs()[i].name, results[i]);
    return named;
}

Tensor OnnxModel::forward(const Tensor& x) {
    if (inputs().size() != 1 || outputs().size() != 1) {
        fail("OnnxModel: with ", inputs().size(), " inputs and ", outputs().size(),
             " outputs it is no layer; call run");
    }
    return run({x})[0];
}

const std::vector<OnnxValue>& OnnxModel::inputs() const { return program_->signature.inputs; }
const std::vector<OnnxValue>& OnnxModel::outputs() const { return program_->signature.outputs; }
const Metadata& OnnxModel::metadata() const { return program_->signature.metadata; }
const std::vector<OnnxChange>& OnnxModel::changes() const { return program_->changes; }

void OnnxModel::members(nn::Members& add) {
    for (std::size_t i = 0; i < slots_.size(); ++i) {
        const OnnxSlot& slot = program_->slots[i];
        add.verbatim(slot.name, slots_[i], slot.alias);
        add.verbatim(slot.layer + ".lora_A.weight", adapters_[i].a);
        add.verbatim(slot.layer + ".lora_B.weight", adapters_[i].b);
    }
}

std::vector<detail::LoraSite> OnnxModel::lora_sites() {
    std::vector<detail::LoraSite> sites;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
        const OnnxSlot& slot = program_->slots[i];
        if (!slot.layer.empty())
            sites.push_back({slot.layer, &slots_[i], &adapters_[i], slot.is_transposed, /*takes_dropout=*/false});
    }
    return sites;
}

OnnxModel import_onnx(const std::filesystem::path& path, const OnnxImportOptions& options) {
    return OnnxModel(std::make_shared<OnnxProgram>(path.string(), OnnxGraph::load(path), options));
}

OnnxModel import_onnx(std::span<const std::byte> bytes, const OnnxImportOptions& options) {
    return OnnxModel(OnnxGraph::from_bytes(bytes), options);
}

std::vector<std::string> onnx_operators() {
    std::vector<std::string> names;
    for (const auto& known : onnx_operators::all()) names.emplace_back(known.name);
    return names;
}

}  // namespace spool::io

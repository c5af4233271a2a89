// Branches and loops.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

bool holds(const Tensor& condition) {
    if (condition.numel() != 1) fail<ShapeError>("a condition must be one value, not ", condition.shape());
    return condition.item<bool>();
}

Values branch(const Call& call) { return call.subgraphs.run(holds(call[0]) ? "then_branch" : "else_branch", {}); }

/// A loop's body gives `carried` values for its next trip. Each output after those is kept from every trip.
class Trips {
public:
    Trips(const Call& call, std::size_t carried)
        : call_(call), declared_(call.node.attribute<io::OnnxSubgraph>("body")->outputs), carried_(carried) {
        if (declared_.size() < carried)
            fail<FileError>("its body must give at least ", carried, " outputs, not ", declared_.size());
        kept_.resize(declared_.size() - carried);
        for (std::size_t i = carried; i < declared_.size(); ++i) types_.push_back(declared_[i].type);
    }

    /// Returns the carried values.
    Values run(Values given) {
        Values results = call_.subgraphs.run("body", std::move(given));
        for (std::size_t i = 0; i < kept_.size(); ++i) {
            Value& result = results[carried_ + i];
            if (result.sequence) fail<FileError>("its body gives a sequence to be stacked");
            kept_[i].push_back(std::move(result.tensor));
            types_[i] = result.type;
        }
        results.resize(carried_);
        return results;
    }

    [[nodiscard]] std::size_t kept_count() const { return kept_.size(); }

    /// After no trip, only the body's declaration tells the type and the shape.
    Value stacked(std::size_t output, std::int64_t axis = 0, bool is_reversed = false) {
        Tensors& parts = kept_[output];
        if (is_reversed) std::ranges::reverse(parts);
        if (!parts.empty()) return {stack(parts, axis), types_[output]};
        Shape shape;
        for (const io::OnnxDim& dim : declared_[carried_ + output].shape.value_or(std::vector<io::OnnxDim>()))
            shape.push_back(dim.size.value_or(0));
        shape.insert(wrap_axis(axis, shape.rank() + 1), 0);
        return moved_as(zeros(shape, io::tensor_type(types_[output]).value_or(DType::f32)), types_[output]);
    }

private:
    const Call& call_;
    const std::vector<io::OnnxValue>& declared_;
    std::size_t carried_;
    std::vector<Tensors> kept_;
    std::vector<io::OnnxType> types_;
};

Values repeat_body(const Call& call) {
    const std::int64_t limit = call.has(0) ? call.integer_in(0) : std::numeric_limits<std::int64_t>::max();
    Values state = call.take_values(2, call.inputs.size());
    state.insert(state.begin(), call.has(1) ? call[1] : scalar(true));
    Trips trips(call, state.size());
    // As in ONNX Runtime, the body can end a loop that was given no condition.
    for (std::int64_t trip = 0; trip < limit && holds(Value(state[0]).plain()); ++trip) {
        call.subgraphs.count_trips(1);
        state.insert(state.begin(), scalar(trip));
        state = trips.run(std::move(state));
    }
    state.erase(state.begin());
    for (std::size_t i = 0; i < trips.kept_count(); ++i) state.push_back(trips.stacked(i));
    return state;
}

/// A list with an entry for each of `count` inputs or outputs. By default they are 0.
Dims one_for_each(const Call& call, std::string_view name, std::size_t count) {
    const Dims list = call.integers(name, Shape::filled(static_cast<std::int64_t>(count), 0));
    if (list.size() != count) fail<FileError>(name, " must have ", count, " entries, not ", list);
    return list;
}

/// `given` has the first states, and then `scanned` tensors to walk along.
Values scan_values(const Call& call, Values given, std::size_t scanned) {
    const Values sources(given.end() - static_cast<std::ptrdiff_t>(scanned), given.end());
    const Dims axes = one_for_each(call, "scan_input_axes", scanned);
    const Dims backward = one_for_each(call, call.opset < 9 ? "directions" : "scan_input_directions", scanned);
    const auto length_of = [&](std::int64_t i) {
        return sources[i].tensor.size(wrap_axis(axes[i], sources[i].tensor.dim()));
    };
    const std::int64_t length = length_of(0);
    for (std::int64_t i = 0; i < axes.rank(); ++i) {
        if (length_of(i) != length) fail<ShapeError>("it scans inputs of the lengths ", length, " and ", length_of(i));
    }
    given.resize(given.size() - scanned);
    Trips trips(call, given.size());
    call.subgraphs.count_trips(length);
    for (std::int64_t trip = 0; trip < length; ++trip) {
        for (std::int64_t i = 0; i < axes.rank(); ++i)
            given.emplace_back(select(sources[i].tensor, axes[i], backward[i] ? -1 - trip : trip), sources[i].type);
        given = trips.run(std::move(given));
    }
    const Dims output_axes = one_for_each(call, "scan_output_axes", trips.kept_count());
    const Dims prepends = one_for_each(call, "scan_output_directions", trips.kept_count());
    for (std::int64_t i = 0; i < output_axes.rank(); ++i)
        given.push_back(trips.stacked(i, output_axes[i], prepends[i] != 0));
    return given;
}

/// At opset 8, every value has a batch in front, and each sample may have a length of its own.
Values scan_batch(const Call& call, const Values& given, std::size_t scanned) {
    const std::size_t states = given.size() - scanned;
    require_least_rank(given[states].tensor, 2);
    const std::int64_t batch = given[states].tensor.size(0);
    const std::int64_t longest = given[states].tensor.size(1);
    if (batch == 0) fail<ShapeError>("the batch is empty");
    if (call.has(0)) require_shape("sequence_lens", call[0], {batch});
    call.subgraphs.count_trips(batch);
    Values results;
    std::vector<Tensors> samples;
    for (std::int64_t n = 0; n < batch; ++n) {
        const std::int64_t length = call.has(0) ? call[0].at<std::int64_t>({n}) : longest;
        Values sample = given;
        for (std::size_t i = 0; i < sample.size(); ++i) {
            const Tensor own = select(sample[i].tensor, 0, n);
            sample[i].tensor = i < states ? own : narrow(own, 0, 0, length);
        }
        results = scan_values(call, sample, scanned);
        samples.resize(results.size());
        for (std::size_t i = 0; i < results.size(); ++i) {
            const Tensor& result = results[i].tensor;
            samples[i].push_back(i < states ? result
                                            : pad(result, margins_along(0, result.dim(), 0, longest - length)));
        }
    }
    for (std::size_t i = 0; i < results.size(); ++i) results[i].tensor = stack(samples[i]);
    return results;
}

Values scan_inputs(const Call& call) {
    const Values given = call.take_values(call.opset < 9 ? 1 : 0, call.inputs.size());
    const std::int64_t scanned = call.integer("num_scan_inputs");
    if (scanned < 1 || scanned > std::ssize(given))
        fail<FileError>("cannot scan ", scanned, " of ", given.size(), " inputs");
    return call.opset < 9 ? scan_batch(call, given, scanned) : scan_values(call, given, scanned);
}

}  // namespace

Family control_family() {
    return {{"If", {no_grad}, branch},
            {"Loop", {no_grad, no_grad, many_with_grad}, repeat_body},
            {"Scan", {many_with_grad}, scan_inputs}};
}

}  // namespace spool::detail::onnx_operators

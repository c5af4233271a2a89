#include "import/operators/call.hpp"

#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/ops/views.hpp>

namespace spool::detail::onnx_operators {
namespace {

/// Far more than a list of axes or of a split's sizes can need.
constexpr std::int64_t longest_list = 1 << 20;

const Tensor& list_input(const Call& call, std::size_t input) {
    const Tensor& x = call[input];
    if (x.dim() > 1 || x.numel() > longest_list) {
        fail<ShapeError>("input ", input, " must be a short list, not ", x.shape());
    }
    return x;
}

void require_integers(const Call& call, std::size_t input) {
    const bool sizes_may_be_floats = call.opset < 6;
    if (is_floating(call[input].dtype()) && !sizes_may_be_floats) {
        fail("input ", input, " must hold integers, not ", call[input].dtype());
    }
}

}  // namespace

const Tensor& Call::operator[](std::size_t input) const {
    if (has(input)) return inputs[input];
    fail<FileError>("input ", input, input < rest.size() && rest[input].sequence ? " is a sequence" : " is missing");
}

Tensor Call::take(std::size_t input) const {
    (*this)[input];
    return std::move(inputs[input]);
}

Value Call::take_value(std::size_t input) const {
    if (input < rest.size() && rest[input].sequence) return std::move(rest[input]);
    const io::OnnxType stored = type(input);
    return {take(input), stored};
}

Values Call::take_values(std::size_t first, std::size_t end) const {
    Values values;
    while (first < end) values.push_back(take_value(first++));
    return values;
}

io::OnnxType Call::type(std::size_t input) const {
    if (input >= rest.size() || rest[input].type == io::OnnxType::undefined)
        fail<FileError>("input ", input, " is missing");
    return rest[input].type;
}

const Sequence& Call::sequence(std::size_t input) const {
    if (input >= rest.size() || !rest[input].sequence) fail<FileError>("input ", input, " must be a sequence");
    return *rest[input].sequence;
}

const Tensors& Call::variadic() const {
    for (std::size_t i = 0; i < std::max<std::size_t>(inputs.size(), 1); ++i) (*this)[i];
    return inputs;
}

Scalar Call::number_in(std::size_t input) const {
    const Tensor& x = (*this)[input];
    if (x.numel() != 1) fail<ShapeError>("input ", input, " must be one number, not ", x.shape());
    return is_floating(x.dtype()) ? Scalar(x.item()) : Scalar(x.item<std::int64_t>());
}

std::int64_t Call::integer_in(std::size_t input) const {
    require_integers(*this, input);
    return number_in(input).as<std::int64_t>();
}

Dims Call::integers_in(std::size_t input) const {
    require_integers(*this, input);
    return list_input(*this, input).to_vector<std::int64_t>();
}

std::vector<double> Call::reals_in(std::size_t input) const {
    return has(input) ? list_input(*this, input).to_vector<double>() : std::vector<double>();
}

io::OnnxType Call::type(std::string_view name, io::OnnxType otherwise) const {
    return integer(name, 0) != 0 ? numbered_type(integer(name)) : otherwise;
}

std::int64_t Call::axis(std::int64_t otherwise) const {
    return wrap_axis(integer("axis", otherwise), (*this)[0].dim());
}

Dims Call::list(std::string_view name, std::size_t input) const {
    if (has(name) == has(input)) fail<FileError>("needs ", name, " either as an attribute or as input ", input);
    return has(name) ? integers(name) : integers_in(input);
}

std::optional<Dims> Call::optional_list(std::string_view name, std::size_t input) const {
    return has(name) || has(input) ? std::optional(list(name, input)) : std::nullopt;
}

std::size_t Call::place_among(std::string_view name, std::initializer_list<std::string_view> words) const {
    if (!has(name)) return 0;
    const auto& given = node.attribute<std::string>(name);
    const auto* const found = std::ranges::find(words, given);
    if (found != words.end()) return static_cast<std::size_t>(found - words.begin());
    std::string known;
    for (const std::string_view word : words) known += text(known.empty() ? "" : ", ", word);
    fail<FileError>("the attribute ", name, " is ", in_quotes(given), ", and not one of ", known);
}

std::int64_t wrap_axis(std::int64_t axis, std::int64_t rank) {
    if (axis < -rank || axis >= rank) fail<ShapeError>("there is no axis ", axis, " at rank ", rank);
    return axis < 0 ? axis + rank : axis;
}

Dims wrap_axes(Dims axes, std::int64_t rank) {
    std::vector<bool> seen(static_cast<std::size_t>(rank));
    for (std::int64_t& axis : axes) {
        axis = wrap_axis(axis, rank);
        if (seen[axis]) fail<ShapeError>("the axis ", axis, " is listed twice");
        seen[axis] = true;
    }
    return axes;
}

Shape sizes_of(const Tensor& x, std::int64_t first, std::int64_t end) {
    Shape sizes;
    for (std::int64_t axis = first; axis < end; ++axis) sizes.push_back(x.size(axis));
    return sizes;
}

Tensor with_trailing_axes(Tensor x, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) x = unsqueeze(std::move(x), -1);
    return x;
}

const Tensor& fitting(std::string_view role, const Tensor& part, const Shape& shape) {
    if (!broadcasts_to(part.shape(), shape)) {
        fail<ShapeError>(role, " is ", part.shape(), ", which does not broadcast to ", shape);
    }
    return part;
}

void require_shape(std::string_view role, const Tensor& x, const Shape& shape) {
    if (x.shape() != shape) fail<ShapeError>(role, " must be ", shape, ", not ", x.shape());
}

void require_least_rank(const Tensor& x, std::int64_t rank) {
    if (x.dim() < rank) fail<ShapeError>("needs an input of rank ", rank, " or more, not ", x.shape());
}

}  // namespace spool::detail::onnx_operators

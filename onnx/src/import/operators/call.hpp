// One node's turn in a run, and checked reading of what the file gives it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <spool/detail/dims.hpp>
#include <string_view>
#include <vector>

#include "import/value.hpp"

namespace spool::detail::onnx_operators {

/// The graphs among the attributes of the node that is running.
class Subgraphs {
public:
    /// Each value that it gives is defined.
    virtual Values run(std::string_view attribute, Values given) = 0;
    /// Throws if so many more trips pass the cap.
    virtual void count_trips(std::int64_t count) = 0;

protected:
    ~Subgraphs() = default;
};

struct Call {
    const io::OnnxNode& node;
    std::int64_t opset;
    Tensors& inputs;  ///< An absent one is undefined, and so is a sequence.
    Values& rest;     ///< Their types, and the sequences.
    Subgraphs& subgraphs;

    /// Throws if the input is absent.
    const Tensor& operator[](std::size_t input) const;
    [[nodiscard]] bool has(std::size_t input) const { return input < inputs.size() && inputs[input].defined(); }
    [[nodiscard]] Tensor optional(std::size_t input) const { return has(input) ? inputs[input] : Tensor(); }
    /// Moves an input out, so that an op may reuse its buffer.
    [[nodiscard]] Tensor take(std::size_t input) const;
    /// The same with its type, and for a sequence too.
    [[nodiscard]] Value take_value(std::size_t input) const;
    [[nodiscard]] Values take_values(std::size_t first, std::size_t end) const;
    [[nodiscard]] io::OnnxType type(std::size_t input) const;
    [[nodiscard]] const Sequence& sequence(std::size_t input) const;
    /// The inputs of an operator that takes one or more.
    [[nodiscard]] const Tensors& variadic() const;
    [[nodiscard]] bool wants(std::size_t output) const {
        return output < node.outputs.size() && !node.outputs[output].empty();
    }

    // These read an input's values, so they are for sizes and settings, never for data.
    [[nodiscard]] Scalar number_in(std::size_t input) const;
    [[nodiscard]] std::int64_t integer_in(std::size_t input) const;
    [[nodiscard]] Dims integers_in(std::size_t input) const;
    /// Empty for an absent input.
    [[nodiscard]] std::vector<double> reals_in(std::size_t input) const;

    // Attributes. Without `otherwise`, one is required.
    [[nodiscard]] bool has(std::string_view name) const { return node.attributes.contains(name); }
    [[nodiscard]] std::int64_t integer(std::string_view name) const { return node.attribute<std::int64_t>(name); }
    [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t otherwise) const {
        return node.attribute<std::int64_t>(name, otherwise);
    }
    [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
        return integer(name, otherwise) != 0;
    }
    [[nodiscard]] double real(std::string_view name, double otherwise) const {
        return node.attribute<double>(name, otherwise);
    }
    /// The attribute that names an element type.
    [[nodiscard]] io::OnnxType type(std::string_view name, io::OnnxType otherwise) const;
    [[nodiscard]] Dims integers(std::string_view name) const { return node.attribute<std::vector<std::int64_t>>(name); }
    [[nodiscard]] Dims integers(std::string_view name, const Dims& otherwise) const {
        return has(name) ? integers(name) : otherwise;
    }
    /// The attribute `axis`, from the front of the first input.
    [[nodiscard]] std::int64_t axis(std::int64_t otherwise) const;
    /// A string attribute, as its place among `words`. The first is the default.
    template <class Enum>
    [[nodiscard]] Enum choice(std::string_view name, std::initializer_list<std::string_view> words) const {
        return static_cast<Enum>(place_among(name, words));
    }

    /// A list that early opsets have as an attribute, and later ones as an input.
    [[nodiscard]] Dims list(std::string_view name, std::size_t input) const;
    [[nodiscard]] std::optional<Dims> optional_list(std::string_view name, std::size_t input) const;

private:
    [[nodiscard]] std::size_t place_among(std::string_view name, std::initializer_list<std::string_view> words) const;
};

/// `axis` as an index from the front. Unlike in Spool's ops, a scalar has none.
std::int64_t wrap_axis(std::int64_t axis, std::int64_t rank);
/// The same for several, of which none may repeat.
Dims wrap_axes(Dims axes, std::int64_t rank);
/// The sizes of the axes from `first` up to but not including `end`.
Shape sizes_of(const Tensor& x, std::int64_t first, std::int64_t end);

inline Dims reversed(Dims list) {
    std::ranges::reverse(list);
    return list;
}

/// `x` with `count` more axes of size 1 at the end.
Tensor with_trailing_axes(Tensor x, std::int64_t count);
/// The vector `x`, shaped to lie along one axis of a tensor of that rank.
inline Tensor along_axis(Tensor x, std::int64_t axis, std::int64_t rank) {
    return with_trailing_axes(std::move(x), rank - 1 - axis);
}
/// `part` itself. Throws unless it broadcasts to `shape`, and so cannot enlarge it.
const Tensor& fitting(std::string_view role, const Tensor& part, const Shape& shape);
void require_shape(std::string_view role, const Tensor& x, const Shape& shape);
void require_least_rank(const Tensor& x, std::int64_t rank);

/// `x` itself if it is floating, and otherwise in `f64`.
inline Tensor as_real(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::f64); }

/// The entries along `axis`, which gives way to the axes of `indices`.
Tensor take(const Tensor& x, std::int64_t axis, const Tensor& indices);
/// What `Conv` gives.
Tensor convolution(const Call& call);
/// True division for floats. Integers divide exactly, rounding towards zero.
Tensor quotient(const Tensor& a, const Tensor& b);

/// An attribute that the importer adds to an integer product: the greatest sum of magnitudes in a column of its right
/// factor.
inline constexpr const char* column_bound = "spool.column_bound";

}  // namespace spool::detail::onnx_operators

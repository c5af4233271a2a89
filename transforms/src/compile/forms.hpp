// A step as a loop sees it: which elements it reads at each place of its domain, and what it makes of them.
//
// The leading dimensions of a domain are its lanes, which the loop runs over. Each place along the others is a cell,
// and has instructions of its own. A tensor of [1000] is one cell of 1000 lanes, points of [1000, 3] may be three such
// cells, and a matrix of [4, 4] is sixteen cells with no loop at all. Each cell of a loop's output lies in one piece.
#pragma once

#include "compile/numbers.hpp"
#include "compile/recording.hpp"

namespace spool::detail {

/// Where a value's elements are, among those of the value that it is a view of.
struct Location {
    ValueId root = 0;
    Layout layout;
};

/// An operand, put together from boxes. A roll has several, and where there is none, it is zero.
struct Source {
    struct Box : Location {
        Position begin;
    };

    Shape shape;
    boost::container::small_vector<Box, 1> boxes;
};

struct Form {
    DType dtype;
    Shape domain;
    std::int64_t lane_rank;
    std::vector<Source> sources{};
    /// From the cells of each source to those of each output. It may stop the code only if it is told so.
    std::function<std::vector<Ids>(codegen::StraightLine&, std::vector<Ids>, bool may_stop)> apply{};
    /// For each output, the shape to which its domain is summed. None if `apply` gives the outputs' own cells.
    std::vector<Shape> kept{};
    bool is_product = false;  ///< Whether its terms may be fused with their sum.

    /// The entries of `all` for the lanes, without those of size 1, and the entries for the cells.
    [[nodiscard]] Shape of_lanes(const Shape& all) const;
    [[nodiscard]] Shape of_cells(const Shape& all) const { return {all.begin() + lane_rank, all.end()}; }
};

class Forms {
public:
    /// Looks at all steps, to give each shape the same cells throughout.
    Forms(const PoolVector<TracedValue>& values, const std::vector<Location>& locations, const Steps& forward,
          const Steps& backward);

    /// Nothing for a step that keeps its kernel.
    [[nodiscard]] std::optional<Form> of(const TracedStep& step, const Rule& rule) const;
    /// The factors of a product, as [..., rows, inner] and [..., columns, inner] or as vectors.
    [[nodiscard]] std::optional<std::array<Location, 2>> factors_of(const TracedStep& step) const;

private:
    void look_at(const TracedStep& step);
    [[nodiscard]] std::optional<Form> any_of(const TracedStep& step, const Rule& rule) const;
    [[nodiscard]] const Shape& shape_of(const TracedStep& step, std::size_t input) const {
        return values_[step.inputs[input].value].shape;
    }
    [[nodiscard]] std::vector<Shape> kept_by(const TracedStep& step, const Shape& domain) const;
    [[nodiscard]] Shape domain_of(const TracedStep& step) const;
    [[nodiscard]] std::int64_t lane_rank_of(const Shape& shape) const;
    [[nodiscard]] Form pointwise(DType dtype, const Shape& domain, Rule rule) const;

    [[nodiscard]] std::optional<Form> product(const TracedStep& step, Form form) const;
    [[nodiscard]] std::optional<Form> rearrangement(const TracedStep& step, Form form) const;
    [[nodiscard]] std::optional<Form> system(const TracedStep& step, DType dtype) const;

    const PoolVector<TracedValue>& values_;
    const std::vector<Location>& locations_;
    std::map<Shape, std::int64_t, decltype(std::ranges::lexicographical_compare)> cells_;
    DType mask_type_ = DType::f32;  // Of a step on booleans alone: the one that most of its neighbours have.
};

/// Whether the step's outputs show its input's elements, and so need no memory of their own.
bool is_view(const TracedStep& step);

/// The offset of each element, in row-major order.
std::vector<std::int64_t> offsets_in(const Layout& layout);

}  // namespace spool::detail

#include "products/einsum_equation.hpp"

#include <algorithm>
#include <optional>

namespace spool::detail {
namespace {

constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// What stands between two commas, or after the arrow.
struct Subscripts {
    Labels named;
    std::optional<std::int64_t> ellipsis_at;

    /// With `count` dimensions in place of the ellipsis. They are numbered from the right, so that they broadcast.
    [[nodiscard]] Labels expanded(std::int64_t count) const {
        Labels labels = named;
        for (std::int64_t i = 0; ellipsis_at && i < count; ++i) labels.insert(*ellipsis_at, letter_count + i);
        return labels;
    }
};

std::string name_of(std::int64_t label) {
    return label < letter_count ? text('\'', letters[static_cast<std::size_t>(label)], '\'') : "'...'";
}

class Parser {
public:
    Parser(const Op& op, std::string_view equation) : op_(op), text_(equation) {}

    Equation parse(const std::vector<Tensor>& operands) && {
        const std::size_t arrow = text_.find("->");
        std::string_view left = text_.substr(0, arrow);
        const auto listed = static_cast<std::size_t>(std::ranges::count(left, ',')) + 1;
        if (listed != operands.size())
            fail("has subscripts for ", listed, " operands, but there are ", operands.size());
        for (const Tensor& operand : operands) {
            const std::size_t end = std::min(left.find(','), left.size());
            add_operand(read(left.substr(0, end)), operand.shape());
            left.remove_prefix(std::min(end + 1, left.size()));
        }
        set_output(arrow == std::string_view::npos ? implicit_output() : read(text_.substr(arrow + 2)));
        return std::move(result_);
    }

private:
    template <class... Pieces>
    [[noreturn]] void fail(const Pieces&... pieces) const {
        op_.fail('"', text_, "\" ", pieces...);
    }

    [[nodiscard]] Subscripts read(std::string_view part) const {
        Subscripts subscripts;
        for (std::size_t at = 0; at < part.size(); ++at) {
            if (const std::size_t letter = letters.find(part[at]); letter != std::string_view::npos) {
                subscripts.named.push_back(static_cast<std::int64_t>(letter));
            } else if (part.substr(at).starts_with("...") && !subscripts.ellipsis_at) {
                subscripts.ellipsis_at = subscripts.named.rank();
                at += 2;
            } else if (part[at] != ' ') {
                fail("has a stray character at index ", &part[at] - text_.data(),
                     ": subscripts are letters, with at most one '...'");
            }
        }
        return subscripts;
    }

    void add_operand(const Subscripts& subscripts, const Shape& shape) {
        const std::size_t number = result_.operands.size();
        const std::int64_t unnamed = shape.rank() - subscripts.named.rank();
        if (unnamed < 0 || (unnamed > 0 && !subscripts.ellipsis_at)) {
            fail("has ", subscripts.named.rank(), " labels for operand ", number, " of ", shape);
        }
        ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
        const Labels& labels = result_.operands.emplace_back(subscripts.expanded(unnamed));
        for (std::int64_t dim = 0; dim < shape.rank(); ++dim) {
            const std::int64_t label = labels[dim];
            if (shape[dim] != shape[std::ranges::find(labels, label) - labels.begin()]) {
                fail("repeats ", name_of(label), " over different sizes in operand ", number, " of ", shape);
            }
            std::int64_t& size = result_.sizes[label];
            if (size == 1) size = shape[dim];
            if (shape[dim] != 1 && shape[dim] != size) {
                fail("gives ", name_of(label), " a size of ", size, ", which does not fit operand ", number, " of ",
                     shape);
            }
            ++uses_[label];
        }
    }

    [[nodiscard]] Subscripts implicit_output() const {
        Subscripts output{.named = {}, .ellipsis_at = 0};
        for (std::int64_t label = 0; label < letter_count; ++label) {
            if (uses_[label] == 1) output.named.push_back(label);
        }
        return output;
    }

    void set_output(const Subscripts& output) {
        for (const std::int64_t label : output.named) {
            if (uses_[label] == 0) fail("has ", name_of(label), " in the output but in no operand");
            if (std::ranges::count(output.named, label) > 1) fail("repeats ", name_of(label), " in the output");
        }
        result_.output = output.expanded(ellipsis_rank_);
        if (result_.output.rank() > max_rank) fail("has an output of more than ", max_rank, " dimensions");
    }

    const Op& op_;
    std::string_view text_;
    Equation result_;
    PerLabel uses_{0};
    std::int64_t ellipsis_rank_ = 0;
};

}  // namespace

Equation parse_equation(const Op& op, std::string_view equation, const std::vector<Tensor>& operands) {
    return Parser(op, equation).parse(operands);
}

}  // namespace spool::detail

// einsum: reading an equation, and then contracting the operands two at a time.
#include <spool/ops/einsum.hpp>

#include <array>
#include <optional>
#include <spool/detail/pool.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// One label for each dimension. The letters are numbered in ASCII order, and the dimensions of `...` follow them.
using Labels = Shape;

inline constexpr std::int64_t letter_count = 52;
inline constexpr std::int64_t label_count = letter_count + max_rank;

using PerLabel = std::array<std::int64_t, label_count>;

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

/// An equation that was read, and checked against the operands' shapes.
class Equation {
public:
    Equation(const Op& op, std::string_view equation, const Tensors& tensors) : op_(op), text_(equation) {
        sizes.fill(1);
        const std::size_t arrow = text_.find("->");
        std::string_view left = text_.substr(0, arrow);
        const auto listed = static_cast<std::size_t>(std::ranges::count(left, ',')) + 1;
        if (listed != tensors.size()) fail("has subscripts for ", listed, " operands, but there are ", tensors.size());
        for (const Tensor& operand : tensors) {
            const std::size_t end = std::min(left.find(','), left.size());
            add_operand(read(left.substr(0, end)), operand.shape());
            left.remove_prefix(std::min(end + 1, left.size()));
        }
        set_output(arrow == std::string_view::npos ? implicit_output() : read(text_.substr(arrow + 2)));
    }

    PoolVector<Labels> operands;
    Labels output;
    PerLabel sizes;  ///< After broadcasting.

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
        const std::size_t number = operands.size();
        const std::int64_t unnamed = shape.rank() - subscripts.named.rank();
        if (unnamed < 0 || (unnamed > 0 && !subscripts.ellipsis_at)) {
            fail("has ", subscripts.named.rank(), " labels for operand ", number, " of ", shape);
        }
        ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
        const Labels& labels = operands.emplace_back(subscripts.expanded(unnamed));
        for (std::int64_t dim = 0; dim < shape.rank(); ++dim) {
            const std::int64_t label = labels[dim];
            if (shape[dim] != shape[std::ranges::find(labels, label) - labels.begin()]) {
                fail("repeats ", name_of(label), " over different sizes in operand ", number, " of ", shape);
            }
            std::int64_t& size = sizes[label];
            if (size == 1) size = shape[dim];
            if (shape[dim] != 1 && shape[dim] != size) {
                fail("gives ", name_of(label), " a size of ", size, ", which does not fit operand ", number, " of ",
                     shape);
            }
            ++uses_[label];
        }
    }

    [[nodiscard]] Subscripts implicit_output() const {
        Subscripts result{.named = {}, .ellipsis_at = 0};
        for (std::int64_t label = 0; label < letter_count; ++label) {
            if (uses_[label] == 1) result.named.push_back(label);
        }
        return result;
    }

    void set_output(const Subscripts& result) {
        for (const std::int64_t label : result.named) {
            if (uses_[label] == 0) fail("has ", name_of(label), " in the output but in no operand");
            if (std::ranges::count(result.named, label) > 1) fail("repeats ", name_of(label), " in the output");
        }
        output = result.expanded(ellipsis_rank_);
        if (output.rank() > max_rank) fail("has an output of more than ", max_rank, " dimensions");
    }

    const Op& op_;
    std::string_view text_;
    PerLabel uses_{};
    std::int64_t ellipsis_rank_ = 0;
};

/// The search for the cheapest pair looks at this many terms, so that its time stays linear in their number.
constexpr std::size_t search_window = 12;

/// A tensor with a different label on each dimension, none of which has size 1.
struct Term {
    Tensor tensor;
    Labels labels;

    [[nodiscard]] std::int64_t dim_of(std::int64_t label) const {
        return std::ranges::find(labels, label) - labels.begin();
    }
    [[nodiscard]] bool has(std::int64_t label) const { return dim_of(label) < labels.rank(); }
};

/// The term with its dimensions in `order`, under `shape`. Labels that it lacks are skipped.
Tensor arranged(const Term& term, const Labels& order, const Shape& shape) {
    Dims dims;
    for (const std::int64_t label : order) {
        if (term.has(label)) dims.push_back(term.dim_of(label));
    }
    return reshape(std::ranges::is_sorted(dims) ? term.tensor : permute(term.tensor, dims), shape);
}

/// Takes the diagonals of repeated labels. Dimensions of size 1 go, which is all that broadcasting needs.
Term term_of(const Tensor& operand, const Labels& labels) {
    Term term{squeeze(operand), {}};
    for (std::int64_t dim = 0; dim < operand.dim(); ++dim) {
        if (operand.size(dim) != 1) term.labels.push_back(labels[dim]);
    }
    for (std::int64_t dim = 1; dim < term.labels.rank(); ++dim) {
        const std::int64_t label = term.labels[dim];
        const std::int64_t first = term.dim_of(label);
        if (first == dim) continue;
        term.tensor = diagonal(term.tensor, 0, first, dim);
        term.labels.erase(dim);
        term.labels.erase(first);
        term.labels.push_back(label);
        dim = 0;
    }
    return term;
}

/// Multiplies terms two at a time, and sums each label as soon as nothing else has it.
class Contraction {
public:
    Contraction(const Equation& equation, const Tensors& operands, DType dtype) : equation_(equation) {
        for (const std::int64_t label : equation.output) ++holders_[label];
        for (std::size_t i = 0; i < operands.size(); ++i)
            hold(terms_.emplace_back(term_of(operands[i].to(dtype), equation.operands[i])), 1);
    }

    Tensor run() && {
        for (Term& term : terms_) sum_own_labels(term);
        while (terms_.size() > 1) {
            const auto [first, second] = cheapest_pair();
            terms_[first] = multiply(terms_[first], terms_[second]);
            terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(second));
        }
        return arranged(terms_[0], equation_.output, sizes_of(equation_.output));
    }

private:
    void hold(const Term& term, std::int64_t change) {
        for (const std::int64_t label : term.labels) holders_[label] += change;
    }

    [[nodiscard]] Shape sizes_of(Labels labels) const {
        for (std::int64_t& label : labels) label = equation_.sizes[label];
        return labels;
    }

    void sum_own_labels(Term& term) const {
        Dims own;
        for (std::int64_t dim = term.labels.rank() - 1; dim >= 0; --dim) {
            if (holders_[term.labels[dim]] > 1) continue;
            own.push_back(dim);
            term.labels.erase(dim);
        }
        if (!own.empty()) term.tensor = sum(term.tensor, own);
    }

    /// The multiplications that a pair takes.
    [[nodiscard]] double cost(const Term& a, const Term& b) const {
        auto count = static_cast<double>(a.tensor.numel());
        for (const std::int64_t label : b.labels) {
            if (!a.has(label)) count *= static_cast<double>(equation_.sizes[label]);
        }
        return count;
    }

    [[nodiscard]] std::pair<std::size_t, std::size_t> cheapest_pair() const {
        const std::size_t start = terms_.size() - std::min(terms_.size(), search_window);
        std::pair best{start, start + 1};
        double least = std::numeric_limits<double>::infinity();
        for (std::size_t first = start; first < terms_.size(); ++first) {
            for (std::size_t second = first + 1; second < terms_.size(); ++second) {
                const double work = cost(terms_[first], terms_[second]);
                if (work < least) best = {first, second};
                least = std::min(least, work);
            }
        }
        return best;
    }

    /// One batched product: [batch, rows, inner] times [batch, inner, columns].
    Term multiply(const Term& a, const Term& b) {
        hold(a, -1);
        hold(b, -1);
        Labels batch, rows, inner, columns;
        for (const std::int64_t label : a.labels) {
            (!b.has(label) ? rows : holders_[label] > 0 ? batch : inner).push_back(label);
        }
        for (const std::int64_t label : b.labels) {
            if (!a.has(label)) columns.push_back(label);
        }
        const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
            Shape shape{sizes_of(down).numel(), sizes_of(across).numel()};
            if (!batch.empty()) shape.insert(0, sizes_of(batch).numel());
            return arranged(term, followed_by(followed_by(batch, down), across), shape);
        };
        const Tensor left = matrices(a, rows, inner);
        const Tensor right = matrices(b, inner, columns);
        const bool dots = rows.empty() && columns.empty();
        const bool scales = inner.empty() && (rows.empty() || columns.empty());
        Tensor values = scales ? left * right : dots ? sum(left * transpose(right), -1) : matmul(left, right);

        const Labels labels = followed_by(followed_by(batch, rows), columns);
        Term product{reshape(std::move(values), sizes_of(labels)), labels};
        hold(product, 1);
        return product;
    }

    const Equation& equation_;
    PoolVector<Term> terms_;
    PerLabel holders_{};  ///< How many terms have the label, counting the output as one.
};

}  // namespace

const Definition detail::einsum_op{"einsum"};

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
    Op op(einsum_op, operands, attribute("equation", equation));
    const Equation parsed(op, equation, operands);
    DType dtype = DType::boolean;
    for (const Tensor& operand : operands) dtype = detail::wider(dtype, operand.dtype());
    return op.result(Contraction(parsed, operands, dtype).run().to(dtype));
}

}  // namespace spool

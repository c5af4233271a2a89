// A subscript is checked against the shape, and then read by other ops, so every transform and the exporter know it.
#include <spool/ops/subscripts.hpp>

#include "support/common.hpp"
#include "support/region.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;
using indexing::Slice;

namespace {

/// One index, and the dimensions that it applies to.
struct Term {
    const indexing::Index* index;
    std::int64_t dim;
    std::int64_t covered;

    template <class Kind>
    [[nodiscard]] const Kind* as() const {
        return std::get_if<Kind>(&index->value);
    }
    [[nodiscard]] bool is_mask() const { return as<Tensor>() && as<Tensor>()->dtype() == DType::boolean; }
    [[nodiscard]] bool is_whole() const {
        const Slice* const slice = as<Slice>();
        return as<indexing::EllipsisMark>() || (slice && !slice->start && !slice->stop && slice->step == 1);
    }
};

struct SliceRange {
    SliceRange(const Slice& slice, std::int64_t size) : step(std::clamp(slice.step, -size - 1, size + 1)) {
        const std::int64_t least = step < 0 ? -1 : 0;
        const auto clip = [&](std::int64_t at) { return std::clamp(at < 0 ? at + size : at, least, size + least); };
        first = slice.start ? clip(*slice.start) : step < 0 ? size - 1 : 0;
        const std::int64_t end = slice.stop ? clip(*slice.stop) : step < 0 ? -1 : size;
        const std::int64_t span = step < 0 ? first - end : end - first;
        length = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
    }

    std::int64_t step;
    std::int64_t first;
    std::int64_t length;
};

Tensor positions_of(const Tensor& mask) { return flatten(nonzero(flatten(mask))); }

class CheckedSubscript {
public:
    CheckedSubscript(std::string_view name, const Shape& shape, const indexing::Subscript& subscript)
        : name_(name), shape_(shape) {
        place(subscript.indices);
        for (const Term& term : terms_) check(term);
    }

    [[nodiscard]] Tensor read(Tensor x) const {
        if (tensors_ > 1 || picks_go_first()) {
            // Whole dimensions at the end make rows, which are copied in one piece.
            CheckedSubscript leading = *this;
            while (leading.terms_.back().is_whole()) leading.terms_.pop_back();
            const std::int64_t rank = leading.terms_.back().dim + leading.terms_.back().covered;
            leading.shape_ = Shape(shape_.begin(), shape_.begin() + rank);
            return picked(merged(std::move(x), 0, rank), 0, leading.offsets());
        }
        if (is_whole()) return alias(std::move(x));
        // From the last dimension to the first, so that each keeps its number. The one copy comes after the views.
        const Term* pick = nullptr;
        std::int64_t rank_after_pick = 0;
        for (const Term& term : terms_ | std::views::reverse) {
            if (term.as<Tensor>()) {
                pick = &term;
                rank_after_pick = x.dim() - term.dim;
            } else if (!term.is_whole()) {
                x = viewed(std::move(x), term);
            }
        }
        if (!pick) return x;
        const std::int64_t dim = x.dim() - rank_after_pick;
        const Tensor& index = *pick->as<Tensor>();
        if (!pick->is_mask()) return picked(x, dim, index);
        return picked(merged(std::move(x), dim, pick->covered), dim, positions_of(index));
    }

    [[nodiscard]] bool is_whole() const { return std::ranges::all_of(terms_, &Term::is_whole); }

    /// The only index that leaves anything out, if there is just one.
    [[nodiscard]] const Term* only_term() const {
        if (std::ranges::count_if(terms_, &Term::is_whole) + 1 != std::ssize(terms_)) return nullptr;
        return &*std::ranges::find_if_not(terms_, &Term::is_whole);
    }

    /// The row-major position of each element of the part, in the part's shape.
    [[nodiscard]] Tensor offsets() const {
        const Strides strides = row_major_strides(shape_);
        std::vector<Tensor> axes;
        std::int64_t start = 0;
        std::optional<std::size_t> first_pick;
        for (const Term& term : terms_) {
            if (!first_pick && is_pick(term)) first_pick = axes.size();
            if (const auto* const position = term.as<std::int64_t>()) {
                start += wrap_index(name_, *position, term.dim, shape_) * strides[term.dim];
            } else if (term.as<std::nullopt_t>()) {
                axes.push_back(zeros({1}, DType::i64));
            } else if (!term.as<Tensor>()) {
                for (std::int64_t dim = term.dim; dim < term.dim + term.covered; ++dim) {
                    const SliceRange range(term.as<Slice>() ? *term.as<Slice>() : Slice(), shape_[dim]);
                    axes.push_back((arange(range.length) * range.step + range.first) * strides[dim]);
                }
            }
        }
        if (tensors_ > 0)
            axes.insert(axes.begin() + (picks_go_first() ? 0 : std::ssize(std::span(axes).first(*first_pick))),
                        picked_offsets(strides));
        Tensor total = scalar(start);
        for (const Tensor& axis : axes) {
            for (std::int64_t added = 0; added < axis.dim(); ++added) total = unsqueeze(std::move(total), -1);
            total = std::move(total) + axis;
        }
        return total;
    }

private:
    void place(const std::vector<indexing::Index>& indices) {
        static const indexing::Index rest(indexing::Ellipsis);
        std::int64_t covered = 0;
        std::int64_t ellipses = 0;
        for (const indexing::Index& index : indices) {
            Term& term = terms_.emplace_back(Term{&index, 0, 1});
            if (term.is_mask()) term.covered = term.as<Tensor>()->dim();
            if (term.as<std::nullopt_t>() || term.as<indexing::EllipsisMark>()) term.covered = 0;
            covered += term.covered;
            ellipses += term.as<indexing::EllipsisMark>() ? 1 : 0;
            tensors_ += term.as<Tensor>() ? 1 : 0;
        }
        if (ellipses > 1) fail<ShapeError>(name_, ": only one Ellipsis is allowed, not ", ellipses);
        if (covered > shape_.rank()) fail<ShapeError>(name_, ": ", covered, " indices are too many for ", shape_);
        if (ellipses == 0) terms_.push_back({&rest, 0, 0});
        std::int64_t dim = 0;
        for (Term& term : terms_) {
            if (term.as<indexing::EllipsisMark>()) term.covered = shape_.rank() - covered;
            term.dim = std::exchange(dim, dim + term.covered);
        }
    }

    void check(const Term& term) const {
        if (term.as<std::int64_t>()) wrap_index(name_, *term.as<std::int64_t>(), term.dim, shape_);
        if (term.as<Slice>() && term.as<Slice>()->step == 0) fail<ShapeError>(name_, ": a slice's step cannot be 0");
        const Tensor* const index = term.as<Tensor>();
        if (!index) return;
        if (term.is_mask()) {
            if (std::ranges::equal(index->shape(), std::span(shape_.begin() + term.dim, term.covered))) return;
            fail<ShapeError>(name_, ": a mask of ", index->shape(), " does not fit ", shape_, " from dimension ",
                             term.dim);
        }
        if (index->dtype() != DType::i64 && index->dtype() != DType::u8)
            fail(name_, ": a tensor of indices must be i64, u8 or boolean, not ", index->dtype());
        checked_indices(as_type(*index, DType::i64), {name_, shape_, term.dim});
    }

    /// Beside a tensor, an integer counts as one too.
    [[nodiscard]] bool is_pick(const Term& term) const {
        return term.as<Tensor>() || (tensors_ > 0 && term.as<std::int64_t>());
    }

    /// The picks' common shape takes their place in the result or, if other indices stand between them, comes first.
    [[nodiscard]] bool picks_go_first() const {
        int runs = 0;
        bool in_run = false;
        for (const Term& term : terms_) runs += !std::exchange(in_run, is_pick(term)) && in_run ? 1 : 0;
        return runs > 1;
    }

    [[nodiscard]] Tensor picked_offsets(const Strides& strides) const {
        Tensor total = scalar(0);
        for (const Term& term : terms_) {
            if (!term.as<Tensor>()) continue;
            const std::int64_t size = term.is_mask() ? 0 : shape_[term.dim];
            Tensor index = term.is_mask() ? positions_of(*term.as<Tensor>()) : as_type(*term.as<Tensor>(), DType::i64);
            broadcast_shapes(name_, total.shape(), index.shape());
            if (!term.is_mask()) index = where(index < 0, index + size, index);
            total = std::move(total) + std::move(index) * (term.covered > 0 ? strides[term.dim + term.covered - 1] : 0);
        }
        return total;
    }

    [[nodiscard]] Tensor viewed(Tensor x, const Term& term) const {
        if (term.as<std::int64_t>()) return select(std::move(x), term.dim, *term.as<std::int64_t>());
        if (term.as<std::nullopt_t>()) return unsqueeze(std::move(x), term.dim);
        const Slice& part = *term.as<Slice>();
        if (part.step > 0) return slice(std::move(x), term.dim, part.start, part.stop, part.step);
        const SliceRange range(part, shape_[term.dim]);
        if (range.length == 0) return narrow(std::move(x), term.dim, 0, 0);
        const std::int64_t last = range.first + (range.length - 1) * range.step;
        return flip(slice(std::move(x), term.dim, last, range.first + 1, -range.step), term.dim);
    }

    static Tensor merged(Tensor x, std::int64_t dim, std::int64_t count) {
        return count == 0 ? unsqueeze(std::move(x), dim) : flatten(std::move(x), dim, dim + count - 1);
    }

    static Tensor picked(const Tensor& x, std::int64_t dim, const Tensor& index) {
        if (index.dim() == 1) return index_select(x, dim, index);
        Tensor listed = index_select(x, dim, flatten(index));
        return index.dim() == 0 ? squeeze(std::move(listed), dim) : unflatten(std::move(listed), dim, index.shape());
    }

    std::string_view name_;
    Shape shape_;
    PoolVector<Term> terms_;
    int tensors_ = 0;
};

Tensor replace_elements(Tensor& x, const Tensor& offsets, const Tensor& part) {
    Op op(set_at_op, x, offsets, part);
    if (!broadcasts_to(part.shape(), offsets.shape()))
        op.fail("a value of ", part.shape(), " does not fit a part of ", offsets.shape());
    return record_put(op, x, Selection::elements(x.shape(), checked_indices(offsets, {op.name(), {x.numel()}})), part);
}

}  // namespace

Tensor Tensor::operator[](const indexing::Subscript& subscript) const& { return Tensor(*this)[subscript]; }

Tensor Tensor::operator[](const indexing::Subscript& subscript) && {
    const CheckedSubscript checked("subscript", shape(), subscript);
    return checked.read(std::move(*this));
}

const Definition detail::set_at_op{.name = "set_at", .effects = {.overwrites = true}};

void set_at(Tensor& x, const indexing::Subscript& subscript, Operand value) {
    const CheckedSubscript checked("set_at", x.shape(), subscript);
    Tensor part = value_to_write(x, std::move(value));
    while (part.dim() > 0 && part.size(0) == 1) part = squeeze(std::move(part), 0);
    if (checked.is_whole() && x.dim() > 0) return set_slice(x, 0, 0, x.size(0), std::move(part));
    if (const Term* const term = checked.only_term()) {
        const Slice* const slice = term->as<Slice>();
        if (term->as<std::int64_t>()) return set_select(x, term->dim, *term->as<std::int64_t>(), std::move(part));
        if (slice && slice->step == 1)
            return set_slice(x, term->dim, slice->start.value_or(0), slice->stop.value_or(x.size(term->dim)),
                             std::move(part));
        if (term->is_mask() && term->covered == x.dim() && part.dim() == 0)
            return assign_written(x, where(*term->as<Tensor>(), std::move(part), x));
        if (term->as<Tensor>() && !term->is_mask() && term->as<Tensor>()->dim() == 1)
            return set_index(x, term->dim, *term->as<Tensor>(), std::move(part));
    }
    assign_written(x, replace_elements(x, checked.offsets(), part));
}

}  // namespace spool

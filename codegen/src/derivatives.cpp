// The tangents of a program are a graph whose edges are partial derivatives. Forward mode walks it one way and reverse
// mode the other, so both are one sweep. It visits only what its seeds reach, which makes a sparse Jacobian cheap.
#include <cmath>
#include <numeric>
#include <queue>
#include <spool/detail/straight_line.hpp>

namespace spool::detail::codegen {

Sweeps::Sweeps(StraightLine& line, std::span<const Id> outputs, std::size_t inputs, bool is_forward) : line_(line) {
    const Id size = line.size(), first = static_cast<Id>(is_forward ? inputs : outputs.size());
    last_ = first + size;
    const auto node = [&](Id tangent) { return is_forward ? first + tangent : last_ - 1 - tangent; };
    const Id first_input = is_forward ? 0 : last_, first_output = is_forward ? last_ : 0;
    const auto for_each_edge = [&](const auto& visit) {
        std::vector<bool> is_used(size);
        const auto link = [&](Id from, Id to, Id slope) {
            is_forward ? visit(from, to, slope) : visit(to, from, slope);
        };
        for (Id k = 0; k < outputs.size(); ++k) {
            if (outputs[k] != 0) {
                is_used[outputs[k]] = true;
                link(node(outputs[k]), first_output + k, line.one);
            }
        }
        for (Id id = size - 1; id > 0; --id) {
            if (!is_used[id]) continue;
            const auto& [code, in, label] = line[id];
            if (in[0] == 0) link(first_input + static_cast<Id>(label), node(id), line.one);
            for (const int k : {0, 2}) {
                if (in[k] != 0) {
                    is_used[in[k]] = true;
                    link(node(in[k]), node(id), in[k + 1]);
                }
            }
        }
    };
    sums_.resize(size + inputs + outputs.size());
    first_edges_.resize(sums_.size() + 2);
    for_each_edge([&](Id from, Id /*to*/, Id /*slope*/) { ++first_edges_[from + 2]; });
    std::partial_sum(first_edges_.begin(), first_edges_.end(), first_edges_.begin());
    edges_.resize(first_edges_.back());
    for_each_edge([&](Id from, Id to, Id slope) { edges_[first_edges_[from + 1]++] = {to, slope}; });
}

Id Sweeps::settled(Term term) { return line_.add(Code::multiply, {term.value, line_.constant(term.factor)}); }

void Sweeps::add_product(Term& sum, Term term, Id slope) {
    if (line_[slope].code == Code::constant) {
        const double factor = term.factor * std::bit_cast<double>(line_[slope].detail);
        // One far from 1 does not wait, since the value might then leave the range without it.
        if (std::abs(factor) > 0x1p-20 && std::abs(factor) < 0x1p20) {
            term.factor = factor;
            slope = line_.one;
        }
    }
    if (term.value == line_.one) std::swap(term.value, slope);
    if (sum.value == 0) {
        sum = {line_.add(Code::multiply, {term.value, slope}), term.factor};
    } else if (std::abs(sum.factor) == std::abs(term.factor)) {
        const bool adds = sum.factor == term.factor;
        sum.value = slope == line_.one ? line_.add(adds ? Code::add : Code::subtract, {sum.value, term.value})
                                       : line_.add(adds ? Code::fma : Code::fnma, {term.value, slope, sum.value});
    } else if (std::abs(term.factor) == 1) {  // The sum's factor joins the addition.
        const Term earlier = std::exchange(sum, {line_.add(Code::multiply, {term.value, slope}), term.factor});
        add_product(sum, earlier, line_.one);
    } else {
        if (std::abs(sum.factor) != 1) sum = {settled(sum)};
        const Id product = line_.add(Code::multiply, {term.value, slope});
        sum.value = line_.add(Code::fma, {product, line_.constant(term.factor * sum.factor), sum.value});
    }
}

std::vector<Sweeps::End> Sweeps::run(std::span<const End> seeds) {
    std::priority_queue<Id, std::vector<Id>, std::greater<>> reached;
    for (const auto& [end, seed] : seeds) {
        sums_[end] = {seed};
        reached.push(end);
    }
    std::vector<End> found;
    while (!reached.empty()) {
        const Id node = reached.top();
        reached.pop();
        const Term term = std::exchange(sums_[node], {});
        if (node >= last_) found.emplace_back(node - last_, settled(term));
        for (std::uint32_t at = first_edges_[node]; at < first_edges_[node + 1]; ++at, ++work_) {
            const auto [to, slope] = edges_[at];
            if (sums_[to].value == 0) reached.push(to);
            add_product(sums_[to], term, slope);
        }
    }
    return found;
}

}  // namespace spool::detail::codegen

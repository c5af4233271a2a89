// Loops over the parts of one tensor, whose cost must be linear. It is counted in bytes.
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

std::int64_t bytes_for(const std::function<void()>& work) {
    const std::int64_t before = memory_stats().allocated_bytes;
    work();
    return memory_stats().allocated_bytes - before;
}

void check_linear(const std::function<void(std::int64_t)>& work) {
    CHECK(bytes_for([&] { work(1200); }) < 11 * bytes_for([&] { work(120); }));
}

/// Makes entry `i` of `y` from the one before and the factor `a`.
struct Recurrence {
    std::string name;
    Shape entry;
    std::function<void(Tensor& y, std::int64_t i, const Tensor& a)> step;
};

/// Reads element `i` of a tensor of [2, count / 2], in some order.
struct Chain {
    std::string name;
    std::function<Tensor(const Tensor& x, std::int64_t i)> read;
};

}  // namespace

TEST_CASE("a recurrence that is written into one tensor is linear, forward and backward") {
    const Recurrence recurrences[] = {
        {"set_select", {}, [](Tensor& y, auto i, auto& a) { set_select(y, 0, i, a * select(y, 0, i - 1)); }},
        {"set_slice", {}, [](Tensor& y, auto i, auto& a) { set_slice(y, 0, i, i + 1, a * narrow(y, 0, i - 1, 1)); }},
        {"set_index", {}, [](Tensor& y, auto i, auto& a) { set_index(y, 0, scalar(i), a * select(y, 0, i - 1)); }},
        {"in two writes, the first of a bare view",
         {},
         [](Tensor& y, auto i, auto& a) {
             set_select(y, 0, i, select(y, 0, i - 1));
             set_select(y, 0, i, a * select(y, 0, i));
         }},
        {"moved into scatter",
         {},
         [](Tensor& y, auto i, auto& a) {
             const Tensor next = a * select(y, 0, i - 1);
             y = scatter(std::move(y), 0, scalar(i), next);
         }},
        {"a window that is wider than the write",
         {},
         [](Tensor& y, auto i, auto& a) {
             const Tensor window = slice(y, 0, std::max<std::int64_t>(i - 40, 0), i);
             set_select(y, 0, i, select(a * window, 0, -1));
         }},
        {"rows, by a weight that is a view",
         {3},
         [](Tensor& y, auto i, auto& a) {
             set_select(y, 0, i, matmul(select(y, 0, i - 1), transpose(a * eye(3, DType::f64))));
         }},
        {"through a chain of views",
         {2},
         [](Tensor& y, auto i, auto& a) {
             set_select(y, 0, i, a * select(select(transpose(unsqueeze(y, 1), 0, 2), 0, 1), 1, i - 1));
         }},
        {"through split",
         {},
         [](Tensor& y, auto i, auto& a) {
             const Tensor last = split(y, {i - 1, 1, y.size(0) - i})[1];
             set_slice(y, 0, i, i + 1, a * last);
         }},
    };
    for (const auto& [name, entry, step] : recurrences) {
        for (const bool create_graph : {false, true}) {
            CAPTURE(name);
            CAPTURE(create_graph);
            check_linear([&](std::int64_t count) {
                const Tensor a = variable(scalar(1.0));
                Shape shape = entry;
                shape.insert(0, count);
                Tensor y = ones(shape, DType::f64);
                for (std::int64_t i = 1; i < count; ++i) step(y, i, a);
                // The last entry is a to the power of count - 1.
                const Tensor slope = grad(mean(select(y, 0, -1)), a, {.create_graph = create_graph});
                CHECK(slope.item() == doctest::Approx(count - 1));
                if (create_graph) CHECK(grad(slope, a).item() == doctest::Approx((count - 1) * (count - 2)));
            });
        }
    }
}

TEST_CASE("a saved view pins no copy, even where each step has to make one") {
    const Tensor a = variable(scalar(1.0));
    const std::int64_t before = memory_stats().live_bytes;
    Tensor y = ones({4000}, DType::f64);
    for (int i = 1; i < 200; ++i) y = select_scatter(y, a * select(y, 0, i - 1), 0, i);
    CHECK(memory_stats().live_bytes - before < 20 * y.nbytes());
}

TEST_CASE("each write that has to copy is counted, and no other") {
    const std::function<void(Tensor&)> writes[] = {
        [](Tensor& y) { set_select(y, 0, 1, 5); },
        [](Tensor& y) { set_slice(y, 0, 1, 2, 5); },
        [](Tensor& y) { set_index(y, 0, tensor({1}), 5); },
        [](Tensor& y) { y.set({1}, 5); },
        [](Tensor& y) { y = index_add(std::move(y), 0, tensor({1}), 5); },
    };
    for (const auto& write : writes) {
        Tensor y = zeros({100});
        const Tensor part = select(y, 0, 1);
        const std::int64_t before = memory_stats().copies_on_write;
        write(y);
        CHECK(y.at({1}) == 5);
        write(y);
        CHECK(memory_stats().copies_on_write == before + 1);
        CHECK(part.item() == 0);
        CHECK(select(y, 0, 1).shares_storage_with(y));
    }
}

TEST_CASE("views of a tensor that was rewritten share its storage again after one copy's worth") {
    Tensor y = zeros({100});
    Tensors kept;
    for (int i = 0; i < 100; ++i) {
        kept.push_back(select(y, 0, i));
        set_select(y, 0, i, 1);
    }
    CHECK(sum(stack(kept)).item() == 0);
    CHECK(sum(stack(unbind(y))).item() == 100);
    CHECK(select(y, 0, 0).shares_storage_with(y));
}

TEST_CASE("backward through a chain of views in a loop is linear") {
    const Chain chains[] = {
        {"selects", [](auto& x, auto i) { return select(select(x, 0, i % 2), 0, i / 2); }},
        {"transpose", [](auto& x, auto i) { return select(select(transpose(x), 0, i / 2), 0, i % 2); }},
        {"flatten", [](auto& x, auto i) { return narrow(flatten(x), 0, i, 1); }},
        {"permute",
         [](auto& x, auto i) { return select(select(permute(unsqueeze(x, 0), {2, 1, 0}), 0, i / 2), 0, i % 2); }},
        {"no-ops", [](auto& x, auto i) { return select(flatten(contiguous(x.to(x.dtype()))), 0, i); }},
        {"broadcast", [](auto& x, auto i) { return mean(select(broadcast_to(flatten(x), {4, -1}), 1, i)); }},
        {"chunk", [](auto& x, auto i) { return select(chunk(x, 2)[i % 2], 1, i / 2); }},
        {"diagonal", [](auto& x, auto i) { return diagonal(narrow(x, 0, i % 2, 1), i / 2); }},
        {"crop", [](auto& x, auto i) { return pad(flatten(x), {-i, i + 1 - x.numel()}); }},
        {"index_select",
         [](auto& x, auto i) { return select(index_select(transpose(x), 0, scalar(i / 2)), 1, i % 2); }},
        {"gather", [](auto& x, auto i) { return gather(select(x, 0, i % 2), 0, scalar(i / 2)); }},
    };
    for (const auto& [name, read] : chains) {
        for (const bool create_graph : {false, true}) {
            CAPTURE(name);
            CAPTURE(create_graph);
            check_linear([&](std::int64_t count) {
                const Tensor x = variable(counting({2, count / 2}).to(DType::f64));
                Tensor total = scalar(0.0);
                for (std::int64_t i = 0; i < count; ++i) total += sum(square(read(x, i)));
                const Tensor slope = grad(total, x, {.create_graph = create_graph});
                CHECK(close(slope, 2 * x.detach()));
                if (create_graph) CHECK(close(grad(sum(slope), x), full_like(x, 2)));
            });
        }
    }
}

TEST_CASE("so is a chain that grows with the loop") {
    check_linear([](std::int64_t count) {
        const Tensor x = variable(ones({count}));
        Tensor total = scalar(0.F);
        for (Tensor rest = x; !rest.empty(); rest = slice(rest, 0, 1)) total += select(rest, 0, 0) * rest.numel();
        CHECK(equal(grad(total, x), count - arange(count)));
    });
}

TEST_CASE("a view in a chain still gets its own gradient where something asks for it") {
    const Tensor x = variable(zeros({2, 3}));
    const Tensor columns = transpose(x);
    const Tensor expected = tensor({0, 0, 0, 1, 0, 0}, {3, 2});
    const auto corner = [&] { return select(select(columns, 0, 1), 0, 1); };
    const Tensors both = grad(corner(), {columns, x}, {.retain_graph = true});
    CHECK(equal(both[0], expected));
    CHECK(equal(both[1], transpose(expected)));

    columns.retain_grad();
    register_hook(columns, [](const Tensor& g) { return g * 2; });
    corner().backward();
    CHECK(equal(columns.grad(), expected * 2));
    CHECK(equal(x.grad(), transpose(expected) * 2));
}

TEST_CASE("derivatives through chains of views") {
    const Tensors cube{sample({2, 3, 4})};
    check_ops({
        {"a reshape that no strides show", cube, [](In in) { return slice(flatten(transpose(in[0])), 0, 3, 20, 4); }},
        {"a part that repeats", cube, [](In in) { return select(broadcast_to(select(in[0], 1, 2), {3, 2, 4}), 2, 1); }},
        {"parts of parts", cube, [](In in) { return square(diagonal(unbind(permute(in[0], {2, 0, 1}))[3], 1)); }},
        {"few elements of a view",
         {sample({6, 7})},
         [](In in) { return index_select(flatten(slice(in[0], 0, 1)), 0, tensor({3, 3})); }},
    });
}

// What the tests share.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <functional>
#include <limits>
#include <ostream>
#include <spool/ops.hpp>
#include <string>
#include <vector>

namespace spool::testing {

using Tensors = std::vector<Tensor>;
using In = const Tensors&;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Uniform f64 values in [low, high).
Tensor sample(const Shape& shape, double low = -2, double high = 2);

/// 0, 1, 2 and so on, in that shape.
Tensor counting(const Shape& shape);

/// The same values as a view with gaps, an offset and reversed order of dimensions.
Tensor strided(const Tensor& x);

Tensors transformed(Tensors inputs, const std::function<Tensor(const Tensor&)>& transform);

/// All elements of several outputs in one vector, for a row of an op that has more than one.
Tensor joined(const Tensors& outputs);

/// Whether the shapes match, and each element is within `tolerance * max(1, largest expected magnitude)`.
bool close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-9);

/// The message of the `spool::Error` that `action` throws, or "" if it throws none.
std::string error_of(const std::function<void()>& action);

/// Whether `action` throws a `spool::Error` whose message has each of `words`. If not, it logs the message.
bool fails_with(const std::function<void()>& action, const std::vector<std::string>& words);

/// Runs `action` with the kernels held to each instruction set in turn.
void on_each_instruction_set(const std::function<void()>& action);

/// Checks that `compute` gives the same bits on 1, 2 and 7 threads, and on AVX2 and AVX-512.
void check_reproducible(const std::function<Tensor()>& compute);

struct OpRow {
    std::string name;
    Tensors inputs;  ///< The floating ones are f64, and are differentiated.
    TensorFunction function;
    std::string loops_because{};  ///< Why `vmap` runs it sample by sample, if it does.
};

/// The table of ops. Each row passes `gradcheck` to second order with dense and with strided inputs. Its values and
/// gradients must also agree between those two, between f64, f32 and bf16, and under `create_graph`, `NoGrad`,
/// `recompute`, forward mode and `vmap`. Random programs of the rows must pass `check_random_programs`.
void check_ops(const std::vector<OpRow>& rows);

/// Chains rows at random, puts up to three transforms around each chain, and compares with plain loops of reverse
/// passes. SPOOL_PROGRAMS_PER_ROW in the environment sets how many there are.
void check_random_programs(const std::vector<OpRow>& rows);

/// The causes of the loops that `vmap` ran in `action`, as the profiler shows them.
std::string loops_in(const std::function<void()>& action);

/// Whether this is the message of a function that no `vmap` can run.
bool is_unmappable(const std::string& error);

}  // namespace spool::testing

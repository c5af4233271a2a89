// The machine code of a compiled function of numbers: one program for each way through its branches.
#pragma once

#include <optional>
#include <spool/compile_options.hpp>
#include <spool/scalars/apply.hpp>

namespace spool::detail {

using SymbolicFunction = std::function<Outputs<scalars::Symbolic>(std::vector<scalars::Symbolic>&)>;

/// What a program gives besides the values. For second derivatives, the function gives a gradient: alone, or for `hvp`
/// before its value.
enum class Wanted : std::uint8_t { values, jacobian, sparse_jacobian, hessian, sparse_hessian, hvp, rows };

struct Request {
    Wanted wanted;
    std::span<const double> at;
    /// The direction of `hvp`, or the numbers that rows share.
    std::span<const double> second{};
    std::span<double> values{}, derivatives{};
    /// If set, it is resized to hold both, and they are pointed into it.
    std::vector<double>* room = nullptr;
};

struct Path;
class Paths;

std::shared_ptr<Paths> new_paths(const CompileOptions& options);
CompileReport report_of(const Paths& paths);

/// Fills the request from a program, which it records first if need be. Null if the tape must do the work.
const Path* replay(Paths& paths, const SymbolicFunction& function, Request& request);

std::optional<Tensor> replay_dense(Paths& paths, const SymbolicFunction& function, Request request);
std::optional<scalars::SparseMatrix> replay_sparse(Paths& paths, const SymbolicFunction& function, Request request);
/// Outputs that are tied to `x` on its tape, by their Jacobian.
std::optional<RealOutputs> replay_on_tape(Paths& paths, const SymbolicFunction& function,
                                          const std::vector<scalars::Real>& x);

/// Does what a request for a Jacobian asks, on the tape.
void fill_from_tape(const scalars::VectorFunction& function, const Request& request);

/// `in_one` takes a row and the shared numbers as one vector.
Tensor apply_rows(scalars::RowFunction function, const Tensor& rows, const Tensor& shared,
                  const std::shared_ptr<Paths>& paths, const SymbolicFunction& in_one);

}  // namespace spool::detail

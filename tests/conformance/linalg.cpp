// Linear algebra and einsum.
#include "cases.hpp"

namespace spool::conformance {
namespace {

EighOptions triangle(A a) { return {.upper = a.text("UPLO", "L") == "U" || a.text("UPLO", "L") == "u"}; }

const Family linalg_family({
    {"einsum", [](A a) { return einsum(a.text("equation"), a.tensors("input")); }},
    {"inv", [](A a) { return inv(a.tensor()); }},
    {"det", [](A a) { return det(a.tensor()); }},
    {"slogdet",
     [](A a) {
         const auto [sign, logabsdet] = slogdet(a.tensor());
         return std::vector{sign, logabsdet};
     }},
    {"solve", [](A a) { return solve(a.tensor(), a.tensor("other"), {.left = a.flag("left", true)}); }},
    {"solve_triangular",
     [](A a) {
         return solve_triangular(
             a.tensor(), a.tensor("other"),
             {.upper = a.flag("upper"), .left = a.flag("left", true), .unitriangular = a.flag("unitriangular")});
     }},
    {"cholesky", [](A a) { return cholesky(a.tensor(), {.upper = a.flag("upper")}); }},
    {"svdvals", [](A a) { return svdvals(a.tensor()); }},
    {"eigvalsh", [](A a) { return eigvalsh(a.tensor(), triangle(a)); }},
});

}  // namespace
}  // namespace spool::conformance

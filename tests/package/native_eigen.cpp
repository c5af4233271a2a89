// Runs the same factorization in the user's Eigen and in Spool's, which were built with different flags.
#include <Eigen/LU>
#include <spool/eigen.hpp>
#include <spool/ops.hpp>

int main() {
    const Eigen::MatrixXd a = Eigen::MatrixXd::Random(37, 37);
    const spool::Tensor inverse = spool::inv(spool::from_eigen(a));
    return spool::as_eigen<double>(inverse).isApprox(a.partialPivLu().inverse(), 1e-9) ? 0 : 1;
}

// Eigen on differentiable numbers, against central differences of Eigen on doubles, above all at exact zeros.
#include <Eigen/SparseCholesky>
#include <spool/eigen.hpp>
#include <spool/scalars.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using Eigen::MatrixXd;

namespace {

using Point = std::vector<double>;

Point elements_of(const MatrixXd& a) { return {a.data(), a.data() + a.size()}; }

MatrixXd waves(Eigen::Index rows, Eigen::Index columns) {
    return MatrixXd::NullaryExpr(
        rows, columns, [](Eigen::Index i, Eigen::Index j) { return std::sin(1 + 3 * i + 7 * j * j + i * j); });
}

/// A sum in which each element has another weight.
template <class Derived>
typename Derived::Scalar weighted(const Eigen::MatrixBase<Derived>& expression) {
    const Eigen::MatrixX<typename Derived::Scalar> a = expression;
    return a.cwiseProduct(waves(a.rows(), a.cols())).sum();
}

template <class Function>
auto of_elements(const Function& f, const MatrixXd& like) {
    return [&f, rows = like.rows(), columns = like.cols()]<class T>(const std::vector<T>& x) -> T {
        return f(Eigen::MatrixX<T>(Eigen::MatrixX<T>::Map(x.data(), rows, columns)));
    };
}

/// Checks the value, the slope along a direction and, for `order` 2, the Hessian's product with it.
template <int order = 2, class Function>
void check_at(const char* name, const Function& f, const MatrixXd& a) {
    INFO(std::string(name), " at\n",
         a.topLeftCorner(std::min<Eigen::Index>(a.rows(), 4), std::min<Eigen::Index>(a.cols(), 4)));
    const auto flat = of_elements(f, a);
    const MatrixXd direction = waves(a.cols(), a.rows()).transpose();
    constexpr double step = 1e-5;
    const Point ahead = elements_of(a + step * direction), behind = elements_of(a - step * direction);
    const auto [value, slopes] = scalars::value_and_grad(flat, elements_of(a));
    CHECK(value == doctest::Approx(flat(elements_of(a))).epsilon(1e-10));
    CHECK(dot(tensor(slopes), tensor(elements_of(direction))).item() ==
          doctest::Approx((flat(ahead) - flat(behind)) / (2 * step)).epsilon(1e-6));
    if constexpr (order == 2) {
        const Tensor change =
            tensor(scalars::value_and_grad(flat, ahead).grad) - tensor(scalars::value_and_grad(flat, behind).grad);
        CHECK(close(tensor(scalars::hvp(flat, elements_of(a), elements_of(direction))), change / (2 * step), 1e-6));
    }
}

const MatrixXd stretch = Eigen::Vector3d(3, 1, 2).asDiagonal();
const MatrixXd tall = MatrixXd::Identity(5, 3) * stretch;

/// It does not depend on the signs of the vectors.
template <class Derived>
auto of_vectors(const Eigen::MatrixBase<Derived>& vectors) {
    return weighted((waves(2, vectors.rows()) * vectors).cwiseAbs2());
}

}  // namespace

TEST_CASE("Eigen: products, factors and solves that are recorded as matrices") {
    const MatrixXd large = waves(40, 40) / 4 + 3 * MatrixXd::Identity(40, 40);
    const auto products = [](const auto& a) {
        return weighted(a.transpose() * a * waves(a.cols(), 9) -
                        a.topRows(a.cols()) * a.row(0).transpose().replicate(1, 9));
    };
    check_at<1>("products", products, waves(30, 12));
    const auto factors = [](const auto& a) {
        const auto llt = a.llt();
        return weighted(llt.solve(a.col(0).reverse())) + weighted(llt.matrixL().toDenseMatrix()) +
               weighted(a.inverse()) + log(a.determinant());
    };
    for (const MatrixXd& a : {large, MatrixXd(2 * MatrixXd::Identity(40, 40)), stretch})
        check_at("factors", factors, a);

    const auto flat = of_elements(products, waves(30, 12));
    const Point at = elements_of(waves(30, 12));
    scalars::Tape tape;
    const scalars::Real y = flat(tape.variables(at));
    CHECK(tape.size() < 1000);  // Number by number, the first product alone takes 8,000.
    tape.backward(y);
    const Tensor slopes = tensor(tape.grads());
    const auto many = [&](const std::vector<scalars::Real>& x) { return std::vector(400, flat(x)); };
    CHECK(close(scalars::jacobian(flat, at), slopes));
    CHECK(close(scalars::jacobian(many, at)[399], slopes));
    CHECK(close(tensor(scalars::sparse_jacobian(flat, at).values), slopes));
    CHECK(close(value_and_grad([&](const Tensor& x) { return scalars::apply(flat, x); }, tensor(at)).grad, slopes));
}

TEST_CASE("Eigen: a NaN in an unused row of a product reaches no gradient") {
    MatrixXd data = waves(20, 20);
    data(7, 3) = not_a_number;
    const auto f = [&](const auto& a) { return (data * a).eval().row(0).sum(); };
    check_at<1>("first row", f, waves(20, 20));
}

TEST_CASE("Eigen: the determinant at each rank") {
    for (const double rank : {0, 1, 2, 3, 4}) {
        const auto columns = static_cast<Eigen::Index>(rank);
        const auto f = [](const auto& a) { return a.determinant(); };
        check_at("with zeros", f, MatrixXd::Identity(4, columns) * waves(columns, 4));
        check_at("without", f, waves(4, columns) * waves(columns, 4));
    }
    const auto by_lu = [](const auto& a) { return a.partialPivLu().determinant(); };
    CHECK(fails_with([&] { check_at<1>("LU", by_lu, MatrixXd{{0, 2}, {0, 5}}); }, {"singular"}));
}

TEST_CASE("Eigen: least squares and the factors of QR") {
    const auto solves = [](const auto& a) {
        const auto b = (a.col(0).array() + 1).sin().matrix().eval();
        return weighted(a.householderQr().solve(b)) + 2 * weighted(a.colPivHouseholderQr().solve(b));
    };
    const auto factors = [](const auto& a) {
        const auto qr = a.householderQr();
        using Matrix = std::decay_t<decltype(a)>;
        return of_vectors(Matrix(qr.householderQ()).leftCols(3)) + weighted(qr.matrixQR().diagonal().cwiseAbs());
    };
    for (const MatrixXd& a : {stretch, tall, waves(5, 3)})
        check_at("solves", solves, a), check_at("factors", factors, a);
    CHECK(fails_with([&] { check_at<1>("dependent", solves, MatrixXd::Ones(4, 3)); }, {"rank 1"}));
}

TEST_CASE("Eigen: the other solvers, and matrices of a fixed size") {
    const auto others = []<class T>(const Eigen::MatrixX<T>& a) {
        const Eigen::VectorX<T> b = a.col(0).reverse() + a.col(1);
        return weighted(a.ldlt().solve(b)) + 2 * weighted(a.fullPivLu().solve(b)) +
               3 * weighted(a.topRows(2).completeOrthogonalDecomposition().pseudoInverse());
    };
    const auto fixed = []<class T>(const Eigen::MatrixX<T>& given) {
        const Eigen::Matrix3<T> a = given;
        const Eigen::JacobiSVD<Eigen::Matrix3<T>> svd(a, Eigen::ComputeFullU | Eigen::ComputeFullV);
        return weighted(svd.matrixU() * svd.matrixV().transpose()) +
               weighted(a.partialPivLu().solve(a.col(1).reverse()));
    };
    check_at<1>("others", others, stretch);
    check_at<1>("fixed", fixed, stretch);
}

TEST_CASE("Eigen: singular values and vectors") {
    const auto f = [](const auto& a) {
        const auto svd = a.jacobiSvd(Eigen::ComputeThinU | Eigen::ComputeThinV);
        return weighted(svd.singularValues()) + of_vectors(svd.matrixU()) + 2 * of_vectors(svd.matrixV()) +
               weighted(svd.solve(a.col(0).cwiseAbs2()));
    };
    for (const MatrixXd& a : {stretch, tall, MatrixXd(tall.transpose()), waves(3, 5)}) check_at("svd", f, a);
    const auto null_vector = [](const auto& a) {
        return of_vectors(a.jacobiSvd(Eigen::ComputeFullV).matrixV().col(2));
    };
    check_at("the null vector", null_vector, stretch.topRows(2));
    CHECK(fails_with([&] { check_at<1>("equal values", f, MatrixXd::Identity(3, 3)); }, {"repeats"}));
}

TEST_CASE("Eigen: eigenvalues and eigenvectors") {
    const auto symmetric = []<class Matrix>(const Matrix& a) {
        const Eigen::SelfAdjointEigenSolver<Matrix> solver(a);
        return weighted(solver.eigenvalues()) + of_vectors(solver.eigenvectors());
    };
    for (const MatrixXd& a : {stretch, waves(4, 4)}) check_at("symmetric", symmetric, a);
    CHECK(fails_with([&] { check_at<1>("equal values", symmetric, MatrixXd::Identity(3, 3)); }, {"repeats"}));
    const auto volume = []<class Matrix>(const Matrix& a) {
        return a.template selfadjointView<Eigen::Lower>().eigenvalues().prod();
    };
    check_at<1>("values alone", volume, 2 * MatrixXd::Identity(3, 3));
    const auto general = [](const auto& a) {
        const auto values = a.eigenvalues();
        return values.real().array().sin().sum() + values.imag().squaredNorm();
    };
    for (const MatrixXd& a : {stretch, waves(4, 4)}) check_at<1>("general", general, a);
}

TEST_CASE("Eigen: sparse matrices keep their zeros, and a rotation by zero has no axis") {
    const auto sparse = []<class T>(const Eigen::MatrixX<T>& a) {
        const Eigen::SparseMatrix<T> matrix = a.leftCols(3).sparseView();
        const Eigen::SimplicialLLT<Eigen::SparseMatrix<T>> llt(matrix);
        return weighted(llt.solve(Eigen::VectorX<T>(a.col(3) + Eigen::Vector3d::UnitZ())));
    };
    check_at<1>("sparse", sparse, stretch * MatrixXd::Identity(3, 4));
    const auto turn = []<class T>(const Eigen::MatrixX<T>& a) {
        const Eigen::AngleAxis<T> rotation(Eigen::Quaternion<T>(a(0), a(1), a(2), a(3)));
        return weighted(rotation.angle() * rotation.axis());
    };
    check_at("a turn", turn, MatrixXd{{-0.6, 0, 0.8, 0}});
    CHECK(fails_with([&] { check_at<1>("no turn", turn, MatrixXd{{1, 0, 0, 0}}); }, {"AngleAxis"}));
}

TEST_CASE("complex roots and powers on the axes") {
    const auto f = []<class T>(const Eigen::MatrixX<T>& a) {
        const std::complex<T> z(a(0), a(1)), w = std::sqrt(z) + std::pow(z, T(1.5)) + sqrt(z + T(1)) * pow(z, T(2));
        return w.real() + 2 * w.imag();
    };
    for (const MatrixXd& a : {MatrixXd{{2, 0}}, MatrixXd{{0, 2}}, MatrixXd{{0, -2}}, MatrixXd{{-3, 1}}})
        check_at("z", f, a);
}

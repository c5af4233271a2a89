#include <spool/factories.hpp>
#include <spool/optim/lbfgs.hpp>
#include <spool/scalars/derivatives.hpp>
#include <spool/scalars/minimize.hpp>

namespace spool::scalars {

Minimum minimize(const std::function<Real(std::vector<Real>&)>& function, const std::vector<double>& start,
                 const MinimizeOptions& options) {
    const Parameter point(tensor(start));
    optim::LBFGS optimizer({point}, {.max_iter = options.max_iter,
                                     .max_eval = std::numeric_limits<std::int64_t>::max(),
                                     .tolerance_grad = options.tolerance_grad,
                                     .tolerance_change = options.tolerance_change,
                                     .history_size = options.history_size});
    optimizer.step([&] {
        const auto [value, slopes] = value_and_grad(function, point.value().to_vector<double>());
        point.value().set_grad(tensor(slopes));
        return scalar(value);
    });
    const std::vector<double> at = point.value().to_vector<double>();
    const auto [value, slopes] = value_and_grad(function, at);
    return {at, value, slopes};
}

}  // namespace spool::scalars

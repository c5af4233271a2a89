#include <spool/factories.hpp>
#include <spool/optim/lbfgs.hpp>
#include <spool/scalars/minimize.hpp>

namespace spool {

using scalars::Minimum;

Minimum detail::minimize_by(const std::function<scalars::ValueAndGrad(const std::vector<double>&)>& evaluate,
                            const std::vector<double>& start, const scalars::MinimizeOptions& options) {
    const Parameter point(tensor(start));
    optim::LBFGS optimizer({point}, {.max_iter = options.max_iter,
                                     .max_eval = std::numeric_limits<std::int64_t>::max(),
                                     .tolerance_grad = options.tolerance_grad,
                                     .tolerance_change = options.tolerance_change,
                                     .history_size = options.history_size});
    optimizer.step([&] {
        const auto [value, slopes] = evaluate(point.value().to_vector<double>());
        point.value().set_grad(tensor(slopes));
        return scalar(value);
    });
    const std::vector<double> at = point.value().to_vector<double>();
    const auto [value, slopes] = evaluate(at);
    return {at, value, slopes};
}

}  // namespace spool

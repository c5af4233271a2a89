// The Fourier transform, under all of <spool/fft.hpp>. Its length may follow a free axis.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {

Names fourier_form(Call& c) {
    c.need_opset(17);
    Writer& w = c.write;
    const std::int64_t axis = c.axis() + 1, last = c.rank() + 1;  // Before opset 20, the first axis must be a batch.
    const Name n = w.squeeze(c.list(c.in_each_run<std::int64_t>("n")), {0});
    const auto part = [&](std::size_t i) { return w.unsqueeze(c[i], {0, last}); };
    Name x = c.has(1) ? w.concat({part(0), part(1)}, last) : part(0);
    const std::int64_t inverse = c.flag("inverse");
    x = c.opset() < 20 ? w("DFT", {x, n}, {{"axis", axis}, {"inverse", inverse}})
                       : w("DFT", {x, n, w.number(axis, DType::i64)}, {{"inverse", inverse}});
    x = w("Slice", {x, w.ints({0}), c.list(c.in_each_run<std::int64_t>("count")), w.ints({axis})});
    const double power = static_cast<double>(inverse) - c.real("power");  // ONNX's inverse divides by n.
    if (power != 0) x = w("Mul", {x, w("Pow", {w.cast(n, DType::i64, c.working_type()), c.number(power)})});
    Names parts;
    for (std::size_t i = 0; i < c.output_count(); ++i)
        parts.push_back(w.squeeze(w("Gather", {x, w.number(i, DType::i64)}, {{"axis", last}}), {0}));
    return parts;
}

}  // namespace spool::detail::onnx_export

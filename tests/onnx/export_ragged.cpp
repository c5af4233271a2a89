#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("lengths, subscripts and distributions export, and run on other values") {
    using namespace indexing;
    nn::Embedding words(7, 3, {.sparse = true});
    nn::LSTM lstm(3, 2, {.batch_first = true, .bidirectional = true});
    nn::GRU gru(3, 2, {.batch_first = true});
    const auto model = [&](In in) {
        const Tensor x = words(in[0]);
        const auto [output, h, c] = lstm.run(x, {}, {}, {.lengths = in[1]});
        return Tensors{output[{Ellipsis, None, Slice(None, None, -2)}],
                       output[{arange(x.size(0)), in[1] - 1}],
                       c[-1],
                       gru.run(x, {}, {.lengths = in[1]}).h,
                       pad_sequence({x[0][Slice(2)], x[-1]}),
                       distributions::Categorical::from_logits(h).entropy()};
    };
    const io::OnnxModel exported(io::trace_onnx(model, {randint(0, 7, {2, 4}), tensor({4, 2})}));
    const Tensors other{randint(0, 7, {2, 4}), tensor({1, 3})};
    CHECK(close(joined(exported.run(other)), joined(model(other)), 1e-5));
}

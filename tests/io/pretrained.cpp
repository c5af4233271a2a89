// SkipInit, load_into and npz.
#include <spool/spool.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

nn::Sequential two_layers() { return nn::Sequential{nn::Linear(3, 4), nn::Linear(4, 2)}; }

nn::Sequential skipped() {
    const nn::SkipInit skip;
    return two_layers();
}

bool same_state(const nn::Module& net, const NamedTensors& state) {
    return std::ranges::all_of(net.state(),
                               [&](const auto& entry) { return equal(entry.second, state.at(entry.first)); });
}

/// Saves the file again with the first `from` changed.
void edit(const std::filesystem::path& path, const std::string& from, const std::string& to) {
    const io::Bytes bytes = io::read_file(path);
    std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    io::write_file(path, text.replace(text.find(from), from.size(), to));
}

}  // namespace

TEST_CASE("SkipInit takes no memory and no random numbers, and a weight cannot be used before it has a value") {
    const std::int64_t before = memory_stats().allocated_bytes;
    nn::Sequential net = [] {
        const nn::SkipInit skip;
        return nn::Sequential{nn::Embedding(5000, 512, {.padding_idx = 0}), nn::TransformerEncoderLayer(512, 4),
                              nn::LSTM(512, 512), nn::Conv1d(512, 512, 3), nn::BatchNorm1d(512)};
    }();
    CHECK(memory_stats().allocated_bytes - before < 500'000);
    CHECK(default_generator() == Generator(0));
    CHECK(nn::summary(net).find("[5000, 512]") != std::string::npos);
    CHECK(net.buffers().at("4.running_var").value().at({0}) == 1);
    CHECK(fails_with([&] { net(tensor({1})); }, {"SkipInit", "[5000, 512]"}));
    CHECK(fails_with([&] { static_cast<void>(net.state()); }, {"SkipInit", "0.weight"}));
    CHECK(nn::Linear(1, 1)(ones({1})).defined());
}

TEST_CASE("what a partial load leaves out stays unusable until it is set") {
    const Folder folder;
    io::save_safetensors(folder / "net", two_layers().state());
    nn::Sequential net = skipped();
    optim::SGD optimizer(net.parameters(), {.lr = 0.1});
    io::load_into(net, folder / "net", {.except = {"1"}});
    CHECK(fails_with([&] { net(ones({3})); }, {"SkipInit", "neither loaded nor set"}));
    nn::init::xavier_uniform(net.at<nn::Linear>("1").weight);
    nn::init::constant(net.at<nn::Linear>("1").bias, 0);
    optimizer.step([&] { return sum(net(ones({3}))); });
    CHECK(net.at<nn::Linear>("1").bias.value().at({0}) == doctest::Approx(-0.1));
}

TEST_CASE("load_into keeps bf16 on request, and such a model saves and loads unchanged") {
    const Folder folder;
    io::save_safetensors(folder / "net", two_layers().state(), {.precision = io::Precision::bf16});
    const NamedTensors expected = io::load_safetensors(folder / "net");
    for (const bool keep : {false, true}) {
        nn::Sequential net = skipped();
        io::load_into(net, folder / "net", {.keep_bf16 = keep});
        CHECK(net.parameters().at("0.weight").dtype() == (keep ? DType::bf16 : DType::f32));
        net.parameters().unfreeze();
        CHECK(net.parameters().trainable().empty() == keep);
        CHECK(same_state(net, expected));
        CHECK((io::to_safetensors(net.state()) == io::read_file(folder / "net")) == keep);
        net.load_state(expected);
        CHECK(same_state(net, expected));
        CHECK(equal(io::from_npy(io::to_npy(net.state().at("1.bias"))), expected.at("1.bias")));
    }
}

TEST_CASE("load_into reads shards by their index or their folder, all or nothing") {
    const Folder folder;
    nn::Sequential net = two_layers();
    const NamedTensors old = net.state();
    CHECK(fails_with([&] { io::load_into(net, folder.path()); }, {"no safetensors or npz file"}));
    const NamedTensors state = two_layers().state();
    io::save_safetensors(folder / "a.safetensors",
                         {{"0.weight", state.at("0.weight")}, {"0.bias", state.at("0.bias")}});
    io::save_safetensors(folder / "b.safetensors",
                         {{"1.weight", state.at("1.weight")}, {"1.bias", state.at("1.bias")}});
    CHECK(fails_with([&] { io::load_into(net, folder.path()); }, {"a.safetensors", "b.safetensors", "no index"}));
    CHECK(fails_with([&] { io::load_into(net, folder / "a.safetensors"); }, {"a.safetensors", "missing: 1.weight"}));

    const auto index = folder / "model.safetensors.index.json";
    const auto load_with_last = [&](const std::string& file) {
        io::write_file(index, R"({"metadata": {}, "weight_map": {"0.weight": "a.safetensors", "0.bias": "a.safetensors",
                                  "1.weight": "b.safetensors", "1.bias": )" +
                                  file + "}}");
        io::load_into(net, folder.path());
    };
    CHECK(fails_with([&] { load_with_last(R"("c.safetensors")"); }, {"c.safetensors", "cannot read"}));
    CHECK(fails_with([&] { load_with_last(R"("a.safetensors")"); }, {"1.bias", "is not in"}));
    CHECK(fails_with([&] { load_with_last(R"("../b.safetensors")"); }, {"1.bias", "beside the index"}));
    CHECK(fails_with([&] { load_with_last("7"); }, {"1.bias", "beside the index"}));
    CHECK(fails_with([&] { load_with_last("["); }, {"index.json", "not valid JSON"}));
    CHECK(same_state(net, old));
    load_with_last(R"("b.safetensors")");
    CHECK(same_state(net, state));

    nn::Linear last(4, 2);
    CHECK(io::load_into(last, index, {.strict = false, .rename = {{"1", ""}}}).unexpected.size() == 2);
    CHECK(same_state(last, state.under("1")));
}

TEST_CASE("a tensor of a type that Spool lacks blocks only itself") {
    const Folder folder;
    const auto path = folder / "net.safetensors";
    NamedTensors state = two_layers().state();
    state.set("1.bias", zeros({2}, DType::u8));
    io::save_safetensors(path, state);
    edit(path, "\"U8\"", "\"F4\"");
    nn::Sequential net = two_layers();
    const NamedTensors old = net.state();
    CHECK(fails_with([&] { io::load_into(net, path); }, {"1.bias", "F4", "nothing was loaded"}));
    CHECK(same_state(net, old));
    io::load_into(net, path, {.except = {"1.bias"}});
    CHECK(same_state(net[0], state.under("0")));
    CHECK(fails_with([&] { io::load_safetensors(path); }, {"1.bias", "F4"}));
    CHECK(equal(io::load_safetensors(path, {"1.weight"}).at("1.weight"), state.at("1.weight")));
    CHECK(fails_with([&] { io::load_safetensors(path, {"2.weight"}); }, {"no tensor", "2.weight"}));
    CHECK(io::load_safetensors_metadata(path).empty());
}

// The files are those of data/make_npz.py.
TEST_CASE("npz loads as NumPy saves it, plain or compressed") {
    const NamedTensors arrays = io::load_npz("data/plain.npz");
    CHECK(arrays.names() == std::vector<std::string>{"weight", "bias"});
    CHECK(equal(arrays.at("weight"), counting({2, 3})));
    CHECK(arrays.at("bias").to_vector<int>() == std::vector{-1, 300});

    nn::Linear layer(3, 2);
    CHECK(io::load_into(layer, "data/compressed.npz", {.strict = false}).unexpected ==
          std::vector<std::string>{"note"});
    CHECK(same_state(layer, arrays));
    CHECK(fails_with([] { io::load_npz("data/compressed.npz"); }, {"note", "<U2"}));
    CHECK(fails_with([] { io::load_npy("data/plain.npz"); }, {"load_npz"}));
}

TEST_CASE("a damaged npz loads whole or not at all") {
    const Folder folder;
    const auto path = folder / "damaged.npz";
    std::filesystem::copy_file("data/plain.npz", path);
    edit(path, "\xFF\xFF\x01\x2C", "\xFF\xFF\x01\x2D");
    nn::Linear layer(3, 2);
    const NamedTensors old = layer.state();
    CHECK(fails_with([&] { io::load_into(layer, path); }, {"bias", "damaged"}));
    CHECK(same_state(layer, old));
    std::filesystem::resize_file(path, 300);
    CHECK(fails_with([&] { io::load_npz(path); }, {"damaged.npz", "cut short"}));
}

TEST_CASE("an npz without arrays is empty") {
    const Folder folder;
    io::write_file(folder / "none.npz", std::string("PK\5\6") + std::string(18, '\0'));
    CHECK(io::load_npz(folder / "none.npz").empty());
}

TEST_CASE("an npz past 2 GiB loads" * doctest::skip()) {
    nn::Linear layer(2, 1);
    io::load_into(layer, SPOOL_REFERENCE_DIR "/large.npz", {.except = {"pad"}});
    CHECK(layer(tensor({10.F, 100.F})).item() == 213);
}

// The files are those of data/make_media.py.
#include <spool/media.hpp>
#include <spool/spool.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;

fs::path made(const std::string& name) { return fs::path("data/media") / name; }

void copy_to(const fs::path& from, const fs::path& to) {
    fs::create_directories(to.parent_path());
    fs::copy_file(from, to);
}

}  // namespace

TEST_CASE("images load as Pillow reads them") {
    const NamedTensors pillow = io::load_safetensors(made("pillow.safetensors"));
    REQUIRE(pillow.size() == 12);
    for (const auto& entry : pillow) {
        INFO(entry.first);
        const Tensor image = io::load_image(made(entry.first), {.channels = 3});
        CHECK(close(image, entry.second / 255, entry.first.ends_with(".jpg") ? 2.01 / 255 : 0));
    }
}

TEST_CASE("an image keeps its channels and its 16 bits, unless it is converted") {
    CHECK(io::load_image(made("grey.jpg")).shape() == Shape{1, 6, 9});
    CHECK(io::load_image(made("grey_alpha.png")).size(0) == 2);
    CHECK(io::load_image(made("palette.png")).size(0) == 3);
    CHECK(io::load_image(made("palette_alpha.png")).size(0) == 4);
    CHECK(close(io::load_image(made("deep.png")), counting({1, 6, 9}) * 1201 / 65535, 1e-7));
    CHECK(close(io::load_image(made("rgb.png"), {.channels = 1}), io::load_image(made("grey.png")), 1.5 / 255));
    CHECK(close(io::load_image(made("rgba.png"))[3][0], arange(9) * 30 / 255, 1e-7));
    CHECK(fails_with([] { io::load_image(made("rgb.png"), {.channels = 5}); }, {"channels", "5"}));
}

TEST_CASE("a damaged or huge file is named") {
    const Folder folder;
    for (const std::string name :
         {"rgb.png", "rgb.jpg", "progressive.jpg", "rgb.bmp", "tone.wav", "tone.flac", "tone.ogg"}) {
        const io::Bytes whole = io::read_file(made(name));
        const auto load = [&] {
            name.starts_with("tone") ? io::load_audio(folder / name).samples : io::load_image(folder / name);
        };
        for (const std::size_t size : {std::size_t{0}, std::size_t{20}, whole.size() / 2, whole.size() - 50}) {
            INFO(name, " cut to ", size);
            io::write_file(folder / name, std::span(whole).first(size));
            CHECK(fails_with(load, {name}));
        }
    }
    io::Bytes ogg = io::read_file(made("tone.ogg"));
    io::write_file(folder / "short.ogg", std::span(ogg).first(ogg.size() - 50));
    CHECK(fails_with([&] { io::load_audio(folder / "short.ogg"); }, {"short.ogg", "cut short"}));
    // libsndfile itself would leak on these, which the sanitizers report.
    ogg[200] = ~ogg[200];
    io::write_file(folder / "flipped.ogg", ogg);
    CHECK(fails_with([&] { io::load_audio(folder / "flipped.ogg"); }, {"flipped.ogg", "headers are damaged"}));
    ogg.insert(ogg.begin(), {std::byte{'O'}, std::byte{'g'}, std::byte{'g'}, std::byte{'S'}});
    io::write_file(folder / "shifted.ogg", ogg);
    CHECK(fails_with([&] { io::load_audio(folder / "shifted.ogg"); }, {"shifted.ogg", "headers are damaged"}));

    io::Bytes overfull = io::read_file(made("rgb.jpg"));
    std::ranges::search(overfull, std::array{std::byte{0xFF}, std::byte{0xC4}}).begin()[20] = std::byte{255};
    io::write_file(folder / "overfull.jpg", overfull);  // Its first Huffman table has 255 more codes.
    CHECK(fails_with([&] { io::load_image(folder / "overfull.jpg"); }, {"overfull.jpg", "damaged or cut short"}));

    io::Bytes unknown_table = io::read_file(made("grey.jpg"));
    std::ranges::search(unknown_table, std::array{std::byte{0xFF}, std::byte{0xDA}}).begin()[6] = std::byte{0x03};
    io::write_file(folder / "table.jpg", unknown_table);  // Its scan names an AC table that the file lacks.
    CHECK(fails_with([&] { io::load_image(folder / "table.jpg"); }, {"table.jpg", "damaged"}));

    io::Bytes flipped = io::read_file(made("rgb.png"));
    flipped[60] ^= std::byte{1};
    io::write_file(folder / "flipped.png", flipped);
    CHECK(fails_with([&] { io::load_image(folder / "flipped.png"); }, {"flipped.png", "damaged"}));

    io::Bytes huge = io::read_file(made("rgb.bmp"));
    huge[19] = huge[23] = std::byte{0x40};  // The second bytes of its width and its height.
    io::write_file(folder / "huge.bmp", huge);
    CHECK(fails_with([&] { io::load_image(folder / "huge.bmp"); }, {"huge.bmp", "16393 by 16390", "max_pixels"}));
    CHECK(fails_with([] { io::load_image(made("rgb.jpg"), {.max_pixels = 53}); }, {"rgb.jpg", "9 by 6"}));
    CHECK(fails_with([] { io::load_audio(made("tone.flac"), 1599); }, {"tone.flac", "max_samples"}));
    CHECK_THROWS_AS(io::load_image(folder / "missing.png"), FileError);
    CHECK_THROWS_AS(io::load_audio(made("rgb.png")), FileError);
}

TEST_CASE("saved images come back") {
    const Folder folder;
    const Tensor rgba = io::load_image(made("rgba.png")), rgb = slice(rgba, 0, 0, 3);
    for (const int channels : {1, 2, 3, 4}) {
        io::save_image(folder / "a.PNG", slice(rgba, 0, 0, channels));
        CHECK(equal(io::load_image(folder / "a.PNG"), slice(rgba, 0, 0, channels)));
    }
    io::save_image(folder / "a.jpeg", round(rgb * 255).to(DType::u8));
    CHECK(close(io::load_image(folder / "a.jpeg"), rgb, 0.03));
    io::save_image(folder / "a.png", variable(tensor({{-1.0, 0.2, 3.0}})));
    CHECK(close(io::load_image(folder / "a.png"), tensor({0.F, 0.2F, 1.F}, {1, 1, 3}), 1e-7));
    CHECK(fails_with([&] { io::save_image(folder / "a.jpg", rgba); }, {"alpha"}));
    CHECK(fails_with([&] { io::save_image(folder / "a.gif", rgb); }, {"a.gif", ".png"}));
    CHECK(fails_with([&] { io::save_image(folder / "a.png", permute(rgb, {1, 2, 0})); }, {"[6, 9, 3]"}));
    CHECK(fails_with([&] { io::save_image(folder / "a.png", rgb * not_a_number); }, {"NaN"}));
}

TEST_CASE("add_image puts a PNG and its sizes into an event") {
    const Folder folder;
    const Tensor rgb = io::load_image(made("rgb.png"));
    training::SummaryWriter writer(folder / "run");
    writer.add_image("sample", rgb, 3);
    io::save_image(folder / "a.png", rgb);
    const auto contents = [](const fs::path& path) {
        const io::Bytes bytes = io::read_file(path);
        return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    };
    CHECK(contents(writer.path()).find(contents(folder / "a.png")) != std::string::npos);
    CHECK(contents(writer.path()).find("\x08\x06\x10\x09\x18\x03\x22") != std::string::npos);
}

TEST_CASE("sounds load as channels of samples") {
    const Tensor phase = arange(800, DType::f64) * 0.3, expected = stack({sin(phase) / 2, cos(phase) / 4});
    for (const std::string ending : {"wav", "flac", "ogg", "mp3"}) {
        INFO(ending);
        const io::Audio audio = io::load_audio(made("tone." + ending));
        CHECK(audio.sample_rate == 8000);
        REQUIRE(audio.samples.shape() == Shape{2, 800});
        CHECK(mean(abs(audio.samples - expected)).item() < (ending == "wav" || ending == "flac" ? 3e-5 : 0.02));
    }
}

TEST_CASE("a folder's subfolders are classes, and stray files are passed over") {
    const Folder folder;
    copy_to(made("grey.png"), folder / "dog/B.PNG");
    copy_to(made("rgba.png"), folder / "dog/more/a.png");
    copy_to(made("rgb.jpg"), folder / "cat/photo.JPEG");
    copy_to(made("deep.png"), folder / "cat/x-ray.png");
    for (const char* stray :
         {"cat/._photo.jpg", "cat/Thumbs.db", "dog/notes.txt", "cover.png", ".cache/a.png", "__MACOSX/a.png"})
        copy_to(made("tone.wav"), folder / stray);
    const training::ImageFolder pets = training::image_folder(folder.path(), {.height = 6, .width = 3});
    CHECK((pets.classes == std::vector<std::string>{"cat", "dog"}));
    CHECK(pets.files.back() == folder / "dog/more/a.png");
    CHECK(equal(pets.labels, tensor({0, 0, 1, 1})));
    const training::Batch batch = pets.dataset.fetch(tensor({3, 0, 1, 2}));
    REQUIRE(batch[0].shape() == Shape{4, 3, 6, 3});
    CHECK(close(batch[0][0], slice(io::load_image(made("rgb.png")), 2, 3, 6), 1e-6));
    CHECK(equal(batch[1], tensor({1, 0, 0, 1})));

    const training::ImageFolder named = training::image_folder(
        folder.path(), {.height = 1, .width = 9, .crop = false, .classes = {"dog", "eel", "cat"}});
    CHECK(equal(named.labels, tensor({2, 2, 0, 0})));
    CHECK(close(named.dataset.fetch(tensor({3}))[0][0], mean(io::load_image(made("rgb.png")), 1, keepdim), 1e-6));

    const auto list = [&] { training::image_folder(folder.path()); };
    CHECK(fails_with([&] { training::image_folder(folder.path(), {.classes = {"cat"}}); }, {"dog", "classes"}));
    CHECK(fails_with([&] { training::image_folder(folder / "cat"); }, {"cat", "subfolder"}));
    CHECK(fails_with([&] { training::image_folder(folder / "nowhere"); }, {"nowhere"}));
    fs::create_directory(folder / "eel");
    CHECK(fails_with(list, {"eel", "no images"}));
    copy_to(made("tone.wav"), folder / "eel/a.webp");
    CHECK(fails_with(list, {"a.webp", "convert"}));
    io::write_file(folder / "cat/x-ray.png", "gone");
    CHECK(fails_with([&] { static_cast<void>(pets.dataset.fetch(tensor({1}))); }, {"x-ray.png"}));
}

}  // namespace spool::testing

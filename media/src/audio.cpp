#include <sndfile.h>
#include <vorbis/vorbisfile.h>

#include <spool/detail/streams.hpp>
#include <spool/media.hpp>
#include <spool/ops.hpp>

namespace spool::io {

Audio load_audio(const std::filesystem::path& path, std::int64_t max_samples) {
    using detail::fail;
    const detail::Input input(path);
    // libsndfile leaks memory where it refuses the headers of Ogg Vorbis, so libvorbisfile judges them first.
    if (input.text(0, 4) == "OggS" && input.text(0, 1 << 17).find("\1vorbis") != std::string::npos) {
        OggVorbis_File probe;
        const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(path.c_str(), "rbe"), std::fclose);
        if (ov_test_callbacks(stream.get(), &probe, nullptr, 0, OV_CALLBACKS_NOCLOSE) != 0 || ov_clear(&probe) != 0)
            fail<FileError>(path.string(), ": the sound's headers are damaged or cut short");
    }
    SF_INFO info{};
    const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file(
        sf_open(std::filesystem::absolute(path).c_str(), SFM_READ, &info), sf_close);
    if (!file) fail<FileError>(path.string(), ": cannot read it as sound: ", sf_strerror(nullptr));
    if (info.frames == SF_COUNT_MAX) fail<FileError>(path.string(), ": the sound has no length; is it cut short?");
    if (info.frames > max_samples / info.channels)
        fail<FileError>(path.string(), ": ", info.frames, " frames of ", info.channels,
                        " channels are more than max_samples, ", max_samples);

    // libsndfile takes a WAV file that is cut short for a shorter one. A stream's header claims 2 GB or more.
    SF_CHUNK_INFO chunk{.id = "data", .id_size = 4, .datalen = 0, .data = nullptr};
    if (const SF_CHUNK_ITERATOR* const found = sf_get_chunk_iterator(file.get(), &chunk))
        sf_get_chunk_size(found, &chunk);
    Tensor frames = zeros({info.frames, info.channels});
    if ((chunk.datalen > input.size() && chunk.datalen < 0x7FFF0000) ||
        sf_readf_float(file.get(), frames.mutable_data<float>().data(), info.frames) != info.frames ||
        sf_error(file.get()) != 0)
        fail<FileError>(path.string(), ": the sound is damaged or cut short");
    return {contiguous(transpose(std::move(frames))), info.samplerate};
}

}  // namespace spool::io

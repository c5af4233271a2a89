#include <nlohmann/json.hpp>
#include <spool/io/pretrained.hpp>

#include "safetensors_header.hpp"

namespace spool::detail {
namespace {

/// The tensors that an index lists: `{"weight_map": {"a tensor": "the file beside the index that holds it"}}`.
std::vector<LazyTensor> list_shards(const std::filesystem::path& path) {
    const Input input(path);
    const std::string& source = input.name();
    if (input.size() > max_safetensors_header)
        fail<FileError>(source, ": an index may take at most ", max_safetensors_header, " bytes");
    const auto index = nlohmann::json::parse(input.text(0, input.size()), nullptr, false);
    if (index.is_discarded()) fail<FileError>(source, ": not valid JSON");
    const auto weight_map = index.find("weight_map");
    if (weight_map == index.end() || !weight_map->is_object())
        fail<FileError>(source, ": not an index of shards: it has no weight_map");

    std::map<std::string, std::set<std::string>> shards;
    for (const auto& entry : weight_map->items()) {
        const std::string* const file = entry.value().get_ptr<const std::string*>();
        if (!file || file->empty() || file->find('/') != std::string::npos)
            fail<FileError>(source, ": ", in_quotes(entry.key()), " needs the name of a file beside the index");
        shards[*file].insert(entry.key());
    }
    std::vector<LazyTensor> tensors;
    for (auto& [file, names] : shards) {
        for (LazyTensor& tensor : list_safetensors(path.parent_path() / file)) {
            if (names.erase(tensor.name) > 0) tensors.push_back(std::move(tensor));
        }
        if (!names.empty()) fail<FileError>(source, ": ", in_quotes(*names.begin()), " is not in ", in_quotes(file));
    }
    return tensors;
}

/// The file under Hugging Face's usual name, or else the only one of its kind.
std::filesystem::path weights_in(const std::filesystem::path& folder) {
    std::set<std::string> files;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) files.insert(entry.path().filename());
    if (error) fail<FileError>(folder.string(), ": cannot read: ", error.message());
    for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
        if (files.contains(usual)) return folder / usual;
    }
    for (const char* ending : {".safetensors.index.json", ".safetensors", ".npz"}) {
        std::set<std::string> found = files;
        std::erase_if(found, [&](const std::string& file) { return file.starts_with('.') || !file.ends_with(ending); });
        if (found.size() == 1) return folder / *found.begin();
        if (found.size() > 1) {
            fail<FileError>(folder.string(), ": both ", in_quotes(*found.begin()), " and ", in_quotes(*found.rbegin()),
                            " hold weights, and there is no index of them; name one file");
        }
    }
    fail<FileError>(folder.string(), ": there is no safetensors or npz file in this folder",
                    files.contains("pytorch_model.bin") ? "; pytorch_model.bin is a pickle, which is not read" : "");
}

}  // namespace
}  // namespace spool::detail

namespace spool::io {

nn::LoadReport load_into(nn::Module& module, const std::filesystem::path& path, const nn::LoadOptions& options) {
    return detail::with_memory_errors(path, [&] {
        std::error_code ignored;
        const std::filesystem::path file = is_directory(path, ignored) ? detail::weights_in(path) : path;
        const auto list = file.extension() == ".json"  ? detail::list_shards
                          : file.extension() == ".npz" ? detail::list_npz
                                                       : detail::list_safetensors;
        return detail::load_lazily(file.string(), module, list(file), options);
    });
}

}  // namespace spool::io

// Byte-level BPE, as Hugging Face's `tokenizer.json` describes it. Added tokens are cut out of the text first. Patterns
// split the rest into words, and each word's bytes are merged in pairs, the pair of the lowest rank first.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <unordered_map>

#include "json_file.hpp"
#include "regex.hpp"

namespace language_model {

using Tokens = std::vector<std::int64_t>;

class Tokenizer {
public:
    /// Throws for a part that it does not know, and names it.
    explicit Tokenizer(const Json& json);

    /// With the tokens that the model wants around a text, such as one for its start.
    [[nodiscard]] Tokens encode(std::string_view text) const;
    /// They may end within a character. A special token has none.
    [[nodiscard]] std::string bytes_of(std::int64_t token) const;

private:
    struct Merge {
        std::size_t rank;
        std::int64_t token;
    };
    struct Step {
        Regex pattern;
        bool adds_space;  ///< Before a piece that starts with none.
    };

    using AddedTokens = std::array<std::vector<std::pair<std::string, std::int64_t>>, 256>;  // By their first byte.

    /// Appends the added tokens of a text, and gives each stretch between them to `encode_rest`.
    static void cut_out(const AddedTokens& added, std::string_view text, Tokens& tokens,
                        const std::function<void(std::string)>& encode_rest);
    void read_model(const Json& model);
    void read_added_token(const Json& token);
    void read_normalizer(const Json& part);
    void read_pre_tokenizer(const Json& part);
    void read_post_processor(const Json& part);
    [[nodiscard]] std::int64_t id_of(const std::string& spelling) const;
    void encode_plain(std::string text, Tokens& tokens) const;
    void encode_word(const std::string& word, Tokens& tokens) const;

    std::unordered_map<std::string, std::int64_t> ids_;  // By their bytes.
    std::unordered_map<std::int64_t, std::string> bytes_;
    std::map<std::pair<std::int64_t, std::int64_t>, Merge> merges_;
    AddedTokens added_raw_, added_normalized_;  // Found before and after the normalizer.
    std::vector<Step> steps_;
    Tokens before_, after_;
    bool composes_ = false;
    bool is_byte_level_ = false;
    bool prefers_whole_words_ = false;
};

/// With U+FFFD for what is not UTF-8.
std::string repaired(const std::string& bytes);

}  // namespace language_model

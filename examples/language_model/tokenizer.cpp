#include "tokenizer.hpp"

#include <utf8proc.h>

#include <queue>

namespace language_model {
namespace {

constexpr std::int64_t no_token = -1;
constexpr const char* gpt2_words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// The file spells each byte as a character: a printable one as itself, and the others in order from U+0100 on.
/// Only an added token has other characters.
std::optional<std::string> unspelled(const std::string& spelling) {
    static const std::vector<int> byte_for = [] {
        std::vector<int> bytes(256, -1);
        for (int byte = 0; byte < 256; ++byte) {
            const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
            (is_printable ? bytes[byte] : bytes.emplace_back()) = byte;
        }
        return bytes;
    }();
    std::string bytes;
    for (std::size_t at = 0; at < spelling.size();) {
        utf8proc_int32_t code = 0;
        at += utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&spelling[at]), spelling.size() - at, &code);
        if (code < 0 || code >= std::ssize(byte_for) || byte_for[code] < 0) return std::nullopt;
        bytes += static_cast<char>(byte_for[code]);
    }
    return bytes;
}

std::string composed(const std::string& text) {
    utf8proc_uint8_t* result = nullptr;
    const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
    if (size < 0) throw std::runtime_error(utf8proc_errmsg(size));
    return {result, result + size};
}

}  // namespace

Tokenizer::Tokenizer(const Json& json) {
    read_normalizer(field(json, "normalizer"));
    read_pre_tokenizer(field(json, "pre_tokenizer"));
    if (!is_byte_level_) throw std::runtime_error("a tokenizer without a ByteLevel pre_tokenizer is not supported");
    if (const Json& kind = field(field(json, "decoder"), "type"); kind != "ByteLevel") unsupported("the decoder", kind);
    read_post_processor(field(json, "post_processor"));
    read_model(field(json, "model"));
    for (const Json& token : field(json, "added_tokens")) read_added_token(token);
}

void Tokenizer::read_normalizer(const Json& part) {
    if (part.is_null()) return;
    const Json& kind = field(part, "type");
    if (kind == "Sequence") {
        for (const Json& each : field(part, "normalizers")) read_normalizer(each);
    } else if (kind == "NFC") {
        composes_ = true;
    } else {
        unsupported("the normalizer", kind);
    }
}

void Tokenizer::read_pre_tokenizer(const Json& part) {
    if (part.is_null()) return;
    const Json& kind = field(part, "type");
    if (is_byte_level_) unsupported("after ByteLevel, the pre_tokenizer", kind);
    if (kind == "Sequence") {
        for (const Json& each : field(part, "pretokenizers")) read_pre_tokenizer(each);
    } else if (kind == "Digits") {
        steps_.push_back({Regex(flag(part, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)"), false});
    } else if (kind == "Split") {
        require_one_of(part, "behavior", {"Isolated"});  // Under which `invert` changes nothing.
        const Json& pattern = field(field(part, "pattern"), "Regex");
        if (!pattern.is_string()) unsupported("the pattern", field(part, "pattern"));
        steps_.push_back({Regex(pattern.get<std::string>()), false});
    } else if (kind == "ByteLevel") {
        steps_.push_back(
            {Regex(flag(part, "use_regex", true) ? gpt2_words : R"(\O+)"), flag(part, "add_prefix_space")});
        is_byte_level_ = true;
    } else {
        unsupported("the pre_tokenizer", kind);
    }
}

void Tokenizer::read_post_processor(const Json& part) {
    if (part.is_null()) return;
    const Json& kind = field(part, "type");
    if (kind == "Sequence") {
        for (const Json& each : field(part, "processors")) read_post_processor(each);
    } else if (kind == "TemplateProcessing") {
        Tokens* side = &before_;
        for (const Json& item : field(part, "single")) {
            if (item.contains("Sequence")) {
                side = &after_;
                continue;
            }
            const std::string name = item.at("SpecialToken").at("id");
            for (const Json& id : part.at("special_tokens").at(name).at("ids")) side->push_back(id);
        }
    } else if (kind != "ByteLevel") {  // That one only moves offsets.
        unsupported("the post_processor", kind);
    }
}

void Tokenizer::read_model(const Json& model) {
    require_one_of(model, "type", {"BPE"});
    require_one_of(model, "dropout", {0});
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) require_one_of(model, affix, {""});
    prefers_whole_words_ = flag(model, "ignore_merges");
    for (const auto& entry : model.at("vocab").items()) {
        const std::int64_t id = entry.value();
        if (id < 0) unsupported("the token number", id);
        if (const auto bytes = unspelled(entry.key())) ids_[bytes_[id] = *bytes] = id;
    }
    for (int byte = 0; byte < 256; ++byte) {
        if (ids_.contains(std::string(1, static_cast<char>(byte)))) continue;
        // With neither of these, a byte that has no token is left out.
        require_one_of(model, "unk_token", {});
        require_one_of(model, "byte_fallback", {false});
    }
    for (std::size_t rank = 0; const Json& merge : model.at("merges")) {
        // Newer files have a pair in place of two words in one string.
        const std::string both = merge.is_string()
                                     ? merge.get<std::string>()
                                     : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
        const std::size_t space = both.find(' ');
        if (space == std::string::npos) unsupported("the merge", merge);
        const std::string left = both.substr(0, space);
        const std::string right = both.substr(space + 1);
        merges_[{id_of(left), id_of(right)}] = {rank++, id_of(left + right)};
    }
}

std::int64_t Tokenizer::id_of(const std::string& spelling) const {
    const auto found = ids_.find(unspelled(spelling).value_or(""));
    if (found == ids_.end()) throw std::runtime_error("a merge needs \"" + spelling + "\", which is not in the vocab");
    return found->second;
}

void Tokenizer::read_added_token(const Json& token) {
    for (const char* option : {"single_word", "lstrip", "rstrip"}) require_one_of(token, option, {false});
    const bool is_normalized = flag(token, "normalized", !flag(token, "special"));
    std::string content = token.at("content");
    if (is_normalized && composes_) content = composed(content);
    const std::int64_t id = token.at("id");
    AddedTokens& added = is_normalized ? added_normalized_ : added_raw_;
    if (!content.empty()) added[static_cast<unsigned char>(content[0])].emplace_back(content, id);
    bytes_[id] = flag(token, "special") ? "" : unspelled(content).value_or(content);
}

void Tokenizer::cut_out(const AddedTokens& added, std::string_view text, Tokens& tokens,
                        const std::function<void(std::string)>& encode_rest) {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
        std::pair longest{std::size_t{0}, no_token};
        for (const auto& [content, id] : added[static_cast<unsigned char>(text[at])]) {
            if (text.substr(at).starts_with(content)) longest = std::max(longest, {content.size(), id});
        }
        if (longest.first == 0) continue;
        encode_rest(std::string(text.substr(done, at - done)));
        tokens.push_back(longest.second);
        done = at + longest.first;
    }
    encode_rest(std::string(text.substr(done)));
}

Tokens Tokenizer::encode(std::string_view text) const {
    Tokens tokens = before_;
    cut_out(added_raw_, text, tokens, [&](const std::string& raw) {
        cut_out(added_normalized_, composes_ ? composed(raw) : raw, tokens,
                [&](std::string plain) { encode_plain(std::move(plain), tokens); });
    });

    tokens.insert(tokens.end(), after_.begin(), after_.end());
    return tokens;
}

void Tokenizer::encode_plain(std::string text, Tokens& tokens) const {
    if (text.empty()) return;
    std::vector<std::string> words{std::move(text)};
    for (const auto& [pattern, adds_space] : steps_) {
        for (const std::string& piece : std::exchange(words, {}))
            pattern.split(adds_space && piece[0] != ' ' ? ' ' + piece : piece, words);
    }
    for (const std::string& word : words) encode_word(word, tokens);
}

void Tokenizer::encode_word(const std::string& word, Tokens& tokens) const {
    if (prefers_whole_words_ && ids_.contains(word)) return tokens.push_back(ids_.at(word));

    // A linked list with an empty symbol at each end, and a heap of its pairs, keep a long word from costing its
    // square.
    struct Symbol {
        std::int64_t token;
        std::size_t previous, next;
    };
    std::vector<Symbol> symbols{{no_token, 0, 1}};
    const auto append = [&](std::int64_t token) { symbols.push_back({token, symbols.size() - 1, symbols.size() + 1}); };
    for (const char byte : word) {
        if (const auto found = ids_.find(std::string(1, byte)); found != ids_.end()) append(found->second);
    }
    append(no_token);

    using RankAndPlace = std::pair<std::size_t, std::size_t>;
    std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> pairs;
    const auto merge_at = [&](std::size_t place) {
        const auto found = merges_.find({symbols[place].token, symbols[symbols[place].next].token});
        return found == merges_.end() ? nullptr : &found->second;
    };
    const auto offer = [&](std::size_t place) {
        if (const Merge* merge = merge_at(place)) pairs.emplace(merge->rank, place);
    };
    for (std::size_t place = 1; place + 1 < symbols.size(); ++place) offer(place);
    while (!pairs.empty()) {
        const auto [rank, place] = pairs.top();
        pairs.pop();
        const Merge* const merge = merge_at(place);
        if (!merge || merge->rank != rank) continue;  // Another merge has taken one of the two.
        Symbol& left = symbols[place];
        Symbol& right = symbols[left.next];
        left = {merge->token, left.previous, right.next};
        right.token = no_token;
        symbols[left.next].previous = place;
        offer(left.previous);
        offer(place);
    }
    for (const Symbol& symbol : symbols) {
        if (symbol.token != no_token) tokens.push_back(symbol.token);
    }
}

std::string Tokenizer::bytes_of(std::int64_t token) const { return bytes_.contains(token) ? bytes_.at(token) : ""; }

std::string repaired(const std::string& bytes) {
    return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace language_model

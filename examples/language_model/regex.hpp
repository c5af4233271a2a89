// Regular expressions in Oniguruma's dialect, which is that of `tokenizer.json`.
#pragma once

#include <oniguruma.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace language_model {

class Regex {
public:
    explicit Regex(const std::string& pattern) {
        OnigEncoding utf8 = ONIG_ENCODING_UTF8;
        onig_initialize(&utf8, 1);
        OnigRegex compiled = nullptr;
        OnigErrorInfo info{};
        const auto* const first = reinterpret_cast<const OnigUChar*>(pattern.data());
        check(onig_new(&compiled, first, first + pattern.size(), ONIG_OPTION_FIND_NOT_EMPTY, utf8, ONIG_SYNTAX_DEFAULT,
                       &info),
              &info);
        regex_.reset(compiled, onig_free);
    }

    /// Adds the matches and the text between them to `pieces`, in order. `text` is valid UTF-8.
    void split(const std::string& text, std::vector<std::string>& pieces) const {
        const auto release = [](OnigRegion* region) { onig_region_free(region, 1); };
        const std::unique_ptr<OnigRegion, decltype(release)> match(onig_region_new());
        const auto* const first = reinterpret_cast<const OnigUChar*>(text.data());
        const auto* const end = first + text.size();
        std::size_t done = 0;
        const auto cut_at = [&](std::size_t place) {
            if (place > done) pieces.push_back(text.substr(done, place - done));
            done = place;
        };
        while (done < text.size()) {
            const int found = onig_search(regex_.get(), first, end, first + done, end, match.get(), ONIG_OPTION_NONE);
            if (found == ONIG_MISMATCH) break;
            check(found, nullptr);
            cut_at(match->beg[0]);
            cut_at(match->end[0]);
        }
        cut_at(text.size());
    }

private:
    static void check(int status, OnigErrorInfo* info) {
        if (status >= 0) return;
        OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
        onig_error_code_to_str(message, status, info);
        throw std::runtime_error(std::string("the tokenizer's pattern failed: ") + reinterpret_cast<char*>(message));
    }

    std::shared_ptr<OnigRegexType> regex_;
};

}  // namespace language_model

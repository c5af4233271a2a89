// A tagger for sentences of any length. A word's tag says whether the word before it or the one after it is greater.
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;
using training::Batch;

namespace {

constexpr std::int64_t vocabulary = 8;

struct Tagger : nn::Module {
    nn::Embedding words{vocabulary, 8};
    nn::LSTM lstm{8, 16, {.batch_first = true, .bidirectional = true}};
    nn::Linear head{32, 2};

    void members(nn::Members& add) override {
        add("words", words);
        add("lstm", lstm);
        add("head", head);
    }

    /// A row of scores for each word, with the sentences end to end.
    Tensor operator()(const Tensor& padded, const Tensor& lengths) {
        const Tensor is_word = arange(padded.size(1)) < unsqueeze(lengths, 1);
        return head(lstm.run(words(padded), {}, {}, {.lengths = lengths}).output[is_word]);
    }
};

/// A batch is the padded sentences, their lengths, and all their tags end to end.
training::Dataset sentences(std::int64_t count) {
    std::vector<Tensor> all;
    for (const std::int64_t length : randint(1, 13, {count}).to_vector<std::int64_t>()) {
        all.push_back(randint(0, vocabulary, {length}));
    }
    return {count, [all](const Tensor& indices) {
                std::vector<Tensor> chosen, tags;
                std::vector<std::int64_t> lengths;
                for (const std::size_t index : indices.to_vector<std::size_t>()) {
                    const Tensor& sentence = chosen.emplace_back(all[index]);
                    lengths.push_back(sentence.numel());
                    tags.push_back((pad(sentence, {1, -1}) > pad(sentence, {-1, 1})).to(DType::i64));
                }
                return Batch{pad_sequence(chosen, true), tensor(lengths), cat(tags)};
            }};
}

}  // namespace

int main() {
    manual_seed(0);
    training::DataLoader batches(sentences(2048), {.batch_size = 32, .shuffle = true});
    const training::DataLoader held_out(sentences(128), {.batch_size = 5});
    Tagger tagger;
    optim::Adam optimizer(tagger.parameters(), {.lr = 0.02});
    const auto scores = [&](const Batch& batch) { return tagger(batch[0], batch[1]); };
    const auto loss = [&](const Batch& batch) { return cross_entropy(scores(batch), batch[2]); };

    const training::History history = training::fit(tagger, optimizer, batches, loss,
                                                    {.epochs = 15,
                                                     .validation = &held_out,
                                                     .metrics = {{"accuracy", training::accuracy}},
                                                     .predict = scores,
                                                     .count = [](const Batch& batch) { return batch[2].numel(); }});
    const double accuracy = history.epochs.back().metrics.at("accuracy");
    std::cout << "tagger: accuracy " << accuracy << '\n';
    return accuracy > 0.98 ? 0 : 1;
}

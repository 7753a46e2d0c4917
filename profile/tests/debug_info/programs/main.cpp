// Templates, lambdas, virtual calls and exceptions.
#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "table.h"

namespace shapes {
struct Shape {
    virtual ~Shape() = default;
    virtual unsigned area() const = 0;
};

template <unsigned Factor> struct Scaled : Shape {
    explicit Scaled(const std::string &name) : name(name) {
        if (name.empty())
            throw std::invalid_argument("no name");
    }
    unsigned area() const override { return mix(name.size()) * Factor; }
    std::string name;
};
} // namespace shapes

int main(int, char **argv) {
    std::vector<std::unique_ptr<shapes::Shape>> all;
    std::map<std::string, unsigned> words;
    while (*++argv) {
        all.push_back(std::make_unique<shapes::Scaled<3>>(*argv));
        all.push_back(std::make_unique<shapes::Scaled<5>>(*argv));
        words[*argv] += count_words(*argv);
    }
    std::sort(all.begin(), all.end(), [](auto &a, auto &b) { return a->area() < b->area(); });
    for (auto &[word, count] : words)
        printf("%s %u %u\n", word.c_str(), count, all[0]->area());
}

// Virtual calls, templates, exceptions and a thread, for the number of milliseconds given.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace shapes {
struct Job {
    virtual void run() = 0;
};

struct Sorter : Job {
    [[gnu::noipa]] void run() override {
        std::vector<std::string> words;
        for (int i = 0; i < 200; i++)
            words.push_back(std::to_string(i * 7919 % 1009) + " bottles of something");
        std::sort(words.begin(), words.end());
    }
};

struct Thrower : Job {
    [[gnu::noipa]] void fail(int depth) {
        std::map<int, std::string> unwound{{depth, "a string too long to be stored inline"}};
        if (depth == 0)
            throw std::runtime_error("deep");
        fail(depth - 1);
    }

    [[gnu::noipa]] void run() override {
        try {
            fail(3);
        } catch (const std::exception &) {
        }
    }
};

[[gnu::noipa]] void repeat(Job *job, int milliseconds) {
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    while (std::chrono::steady_clock::now() < end)
        job->run();
}
} // namespace shapes

int main(int, char **argv) {
    shapes::Sorter sorter;
    shapes::Thrower thrower;
    std::thread(shapes::repeat, &sorter, std::atoi(argv[1]) / 2).join();
    shapes::repeat(&thrower, std::atoi(argv[1]) / 2);
    return 0;
}

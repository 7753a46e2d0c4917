// Uses the parts of C++20 that change how a name is mangled.
#include <algorithm>
#include <chrono>
#include <compare>
#include <concepts>
#include <coroutine>
#include <functional>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <thread>
#include <variant>
#include <vector>

template <std::integral T> requires(sizeof(T) == 8)
T fold(T x) {
    auto turn = []<typename U>(U y) { return y * 3 + 1; };
    auto sized = []<int N, typename... Rest>(const char (&)[N], Rest...) { return N; };
    auto nested = []<template <typename> class Box, typename U>(Box<U>) { return 1; };
    auto constrained = []<std::integral U>(U y, std::floating_point auto) requires(sizeof(U) > 1) { return y; };
    auto generic = [](auto a, auto... rest) { return [=](auto b) { return (a + ... + rest) + b; }(a); };
    return turn(x) + sized("ab", 1, 2.0) + nested(std::allocator<int>()) + constrained(x, 1.0) + generic(1, 2, 3);
}

template <typename T> requires requires(T t, T *p) {
    t + 1;
    typename T::value_type;
    { p->size() } noexcept -> std::convertible_to<int>;
    requires sizeof(T) > 1;
}
int required(T) { return 1; }
int abbreviated(std::same_as<int> auto x) { return x; }

template <typename T> struct Wrapper {
    using value_type = T;
    T value;
    int size() const noexcept requires std::integral<T> { return 1; }
    friend int operator+(Wrapper, int) requires std::integral<T> { return 2; }
    template <typename U> explicit(sizeof(U) > 4) operator U *() const { return nullptr; }
};

struct Point {
    int x, y;
    auto operator<=>(const Point &) const = default;
};
template <unsigned N> struct Text {
    char letters[N];
    constexpr Text(const char (&from)[N]) { std::copy_n(from, N, letters); }
};
union Either { int number; char letter; };
template <Point P> int at() { return P.x; }
template <Text T> int named() { return T.letters[0]; }
template <Either E> int either() { return 0; }
template <auto... Values> int values() { return sizeof...(Values); }
template <typename T> int typed() { return sizeof(T); }
#if __cpp_nontype_template_args >= 201911L || __clang_major__ >= 18
int floats() { return values<1.5, -0.25f>(); }
#endif

auto [first, second] = Point{1, 2};
struct [[gnu::abi_tag("v2")]] Tagged { Tagged() {} ~Tagged() {} };
Tagged tagged() { static Tagged kept; return kept; }
int operator""_units(const char8_t *, std::size_t) { return 1; }
thread_local std::string per_thread;

struct Task {
    struct promise_type {
        Task get_return_object() { return {}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::suspend_always operator co_await() { return {}; }
};
Task count(int limit) { for (int i = 0; i < limit; i++) co_await Task{}; }

int library(std::vector<int> numbers) {
    std::ranges::sort(numbers, std::greater{});
    std::map<std::string, std::variant<int, std::u8string>> table{{"a", 1}};
    int sum = std::visit([](auto &&value) { return int(sizeof value); }, table["a"]);
    std::jthread([&](std::stop_token) { sum += std::span(numbers).size(); }).join();
#if !defined(__clang__) || __clang_major__ >= 16
    for (int n : numbers | std::views::filter([](int n) { return n % 2; }) |
                     std::views::transform([](auto n) { return n * n; }) | std::views::take(3))
        sum += n;
#endif
    return sum + (std::chrono::seconds(1) <=> std::chrono::minutes(1) < 0);
}

int main(int argc, char **) {
    count(argc);
    return fold<unsigned long>(argc) + required(Wrapper<int>()) + abbreviated(1) + !static_cast<char *>(Wrapper<int>()) +
           (Wrapper<int>() + 1) + Wrapper<int>().size() + (Point{1, 2} < Point{argc, 2}) + at<Point{1, 2}>() + named<"ab">() +
           either<Either{.letter = 'a'}>() + values<1, u8'a', nullptr, &Point::x, &tagged>() + typed<char8_t>() +
           typed<void (Point::*)(int) const & noexcept>() + typed<int (*(*)[2])(char)>() + u8"a"_units + first;
}

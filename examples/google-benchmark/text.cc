// The routines that text.h declares.

#include "text.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

namespace text {

std::string Sample(size_t words) {
    const char* const prefixes[] = {"", "word", "<b>", "R&D"};
    std::string text;
    for (size_t index = 0; index < words; index++) {
        text += prefixes[index % 4] + std::to_string(index * 7919 % 1009);
        text += index % 10 == 9 ? '\n' : ' ';
    }
    return text;
}

Words Split(std::string_view text) {
    Words words;
    for (size_t start = 0; start < text.size();) {
        const size_t end = std::min(text.find_first_of(" \n", start), text.size());
        if (end > start) words.push_back(text.substr(start, end - start));
        start = end + 1;
    }
    return words;
}

WordCounts CountWords(const Words& words, std::pmr::memory_resource* memory) {
    WordCounts counts(memory);
    for (const auto word : words) counts[word]++;
    return counts;
}

void SortWords(Words& words) { std::sort(words.begin(), words.end()); }

std::string EscapeHtml(std::string_view text) {
    std::string escaped;
    for (const char character : text) {
        switch (character) {
            case '<': escaped += "&lt;"; break;
            case '>': escaped += "&gt;"; break;
            case '&': escaped += "&amp;"; break;
            default: escaped += character;
        }
    }
    return escaped;
}

size_t EditDistance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char old : from) {
        size_t diagonal = row[0]++;
        for (size_t column = 0; column < to.size(); column++) {
            const size_t replaced = diagonal + (old != to[column]);
            diagonal = row[column + 1];
            row[column + 1] = std::min({replaced, diagonal + 1, row[column] + 1});
        }
    }
    return row.back();
}

[[gnu::noinline]] uint32_t Checksum(std::string_view bytes) {
    uint32_t hash = 0x811c9dc5;
    for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x01000193;
    return hash;
}

std::string Pack(std::string_view bytes) {
    constexpr size_t kCheckedBytes = 256;
    std::string packed;
    for (size_t start = 0; start < bytes.size();) {
        const auto piece = bytes.substr(start, 255);
        const size_t run = std::min(piece.find_first_not_of(piece[0]), piece.size());
        packed += static_cast<char>(run);
        packed += piece[0];
        start += run;
    }
    return packed + std::to_string(Checksum(bytes.substr(0, kCheckedBytes)));
}

bool WriteLines(int descriptor, std::string_view text) {
    while (!text.empty()) {
        const size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
        const ssize_t written = write(descriptor, text.data(), length);
        if (written < 0) return false;
        text.remove_prefix(written);
    }
    return true;
}

}  // namespace text

// Small text routines, for the suite to measure.

#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace text {

using Words = std::vector<std::string_view>;
using WordCounts = std::pmr::unordered_map<std::string_view, int>;

// Words and numbers, ten to a line, the same on every run.
std::string Sample(size_t words);

Words Split(std::string_view text);
WordCounts CountWords(const Words& words, std::pmr::memory_resource* memory);
void SortWords(Words& words);
std::string EscapeHtml(std::string_view text);
size_t EditDistance(std::string_view from, std::string_view to);
uint32_t Checksum(std::string_view bytes);

// Encodes runs as a length and a byte, and ends with a checksum of the start of the input.
std::string Pack(std::string_view bytes);

// Writes each line as it comes, as a log does. Returns whether all was written.
bool WriteLines(int descriptor, std::string_view text);

}  // namespace text
